"""The views as one PNG, for readers without a kernel. It draws the answers that the widget gets.

A PNG shows in untrusted notebooks and on GitHub, and nbval ignores it, so it may hold measured
times. WIDTH is also how workbench.css knows the picture, to hide it under a live widget.
"""

import colorsys
import functools
import io
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pypto_lab.session import Session
from pypto_lab.tuning import Sweep
from pypto_lab.views import Json
from pypto_lab.views.wrong import Wrong
from pypto_lab.wire import STATIC

WIDTH = 957
_SCALE = 1.5
_ROW, _CHARACTER = 15, 6.5
_INK, _MUTED, _LINE, _SHADE, _CRITICAL = "#1b2230", "#647084", "#d3d9e2", "#e9edf2", "#d81b60"
_MOST_TILES, _MOST_ROWS = 4096, 26


@functools.cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(STATIC / "fonts/mono.ttf", 16, layout_engine=ImageFont.Layout.BASIC)


class _Panel:
    """A titled picture, drawn on in CSS pixels."""

    def __init__(self, title: str, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.image = Image.new("RGB", (round(width * _SCALE), round(height * _SCALE)), "white")
        self.pen = ImageDraw.Draw(self.image)
        self.box(0, 0, width - 1, height - 1, None, _LINE)
        self.text(10, 8, title, _MUTED)

    def box(
        self, x: float, y: float, w: float, h: float, fill: str | None, edge: str | None = None
    ) -> None:
        self.pen.rectangle([_SCALE * at for at in (x, y, x + w, y + h)], fill, edge)

    def line(self, points: list[float], color: str) -> None:
        self.pen.line([_SCALE * at for at in points], color)

    def text(self, x: float, y: float, words: str, color: str = _INK, room: float = WIDTH) -> None:
        fits = int(min(room, self.width - x - 6) / _CHARACTER)
        words = words.replace("\n", " ")
        words = words if len(words) <= fits else f"{words[: max(fits - 1, 0)]}…"
        self.pen.text((_SCALE * x, _SCALE * y), words, color, _font())


def _shape(sizes: tuple[int, ...]) -> str:
    return "×".join(map(str, sizes))


def _title(scene: Json, block: int) -> str:
    name, line = (scene["blocks"][block][key] for key in ("name", "line"))
    return name if line is None else f"{name}, line {scene['source'][line]['number']}"


def _core_color(lane: int) -> str:
    channels = colorsys.hls_to_rgb((lane * 47 + 110) % 360 / 360, 0.72, 0.55)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def _tiles(session: Session, scene: Json, width: int) -> _Panel:
    run, index = session.current.run, scene["focus"]
    block = scene["blocks"][index]
    panel = _Panel(f"TILES of {_title(scene, index)}, coloured by core", width, 250)
    gauges = (f"{x['name']} {x['used'] / x['capacity']:.0%}" for x in block["gauges"])
    panel.text(10, 230, "   ".join([*gauges, block["bound"] or ""]), _MUTED)
    span_of_task = run.timeline.span_of_task(len(scene["tasks"]["block"]))
    lane_of_task = np.append(run.timeline.lane, 0)[span_of_task]
    operands = block["foremost"]
    for place, operand in enumerate(operands):
        room = (width - 10) / len(operands) - 14
        left, grid = 10 + place * (room + 14), session.grid(index, operand)
        name, access = (block["operands"][operand][key] for key in ("name", "access"))
        panel.text(left, 28, f"{name} ({access})", room=room)
        panel.text(left, 43, f"{_shape(grid['shape'])} in {_shape(grid['tile'])}", _MUTED, room)
        if grid["perInstance"]:
            tiles = block["tasks"] // len(block["instances"])
            grid.update({key: grid[key][:tiles] for key in ("task", "offsets", "extent")})
        _draw_grid(panel, grid, lane_of_task, left, 62, room, 160)
    return panel


def _draw_grid(
    panel: _Panel, grid: Json, lanes: np.ndarray, x: float, y: float, w: float, h: float
) -> None:
    axes, offsets, wrong = grid["axes"], grid["offsets"], grid.get("wrong")
    sliced = [axis for axis in range(len(grid["shape"])) if axis not in axes]
    through = (offsets if wrong is None else wrong)[0, sliced]
    inside = (offsets[:, sliced] <= through) & (through < (offsets + grid["extent"])[:, sliced])
    entries = np.flatnonzero(inside.all(axis=1) & grid["extent"].all(axis=1))
    shape, tile = (np.array(grid[key])[axes] for key in ("shape", "tile"))
    span = np.maximum(shape, (offsets[entries][:, axes] + tile).max(axis=0, initial=1))
    dy, dx = h / span[0], min(w, max(14, 4 * h * (span[1] / span[0]) ** 0.5)) / span[1]
    panel.box(x, y, shape[1] * dx, shape[0] * dy, _SHADE)
    corners = {tuple(offsets[at, axes]): at for at in entries[:: len(entries) // _MOST_TILES + 1]}
    for top, left in corners:
        panel.box(x + left * dx, y + top * dy, tile[1] * dx, tile[0] * dy, _LINE)
    for (top, left), entry in corners.items():
        rows, columns = grid["extent"][entry, axes]
        edge = "white" if min(rows * dy, columns * dx) > 3 else None
        color = _core_color(lanes[grid["task"][entry]])
        panel.box(x + left * dx, y + top * dy, columns * dx, rows * dy, color, edge)
    panel.box(x, y, shape[1] * dx, shape[0] * dy, None, _MUTED)
    if wrong is not None:
        marks = wrong[(wrong[:, sliced] == through).all(axis=1)][:, axes]
        for top, left in np.unique((marks + 0.5) * (dy, dx) // 7, axis=0) * 7:
            for side in (0, 5):
                panel.line([x + left, y + top + side, x + left + 5, y + top + 5 - side], "#c4162a")


def _outline(item: Json, depth: int = 0) -> Iterator[tuple[int, Json]]:
    for child in itertools.chain(*item.get("rows", ())):
        yield depth, child
        yield from _outline(child, depth + 1)


def _draw_tasks(
    panel: _Panel, block: Json, critical: set[int], x: float, y: float, w: float
) -> None:
    """A square for each of the first tasks of a kernel's only block."""
    size = 20 if block["tasks"] < 120 else 8
    across = int(w // size)
    for task in range(min(block["tasks"], across * (170 // size))):
        row, column = divmod(task, across)
        color = _CRITICAL if task in critical else block["color"]
        panel.box(x + column * size, y + row * size, size - 3, size - 3, color)


def _topology(session: Session, scene: Json, width: int) -> _Panel:
    graph = scene["graph"]
    panel = _Panel(f"TOPOLOGY {graph['summary']}", width, 250)
    items = list(_outline(graph["root"]))
    step = float(np.clip(215 / len(items), _ROW, 28))
    shown = items if len(items) * step <= 216 else items[: int(215 / step) - 1]
    right, heights = min(width - 46, 520), {}
    critical = set(scene["tasks"]["block"][scene["critical"]].tolist())
    for row, (depth, item) in enumerate(shown):
        x, y = 10 + 12 * depth, 28 + row * step
        if "block" not in item:
            panel.text(x, y + step / 2 - 8, f"↻ {item['label']}", _MUTED)
            continue
        block = scene["blocks"][item["block"]]
        heights[item["block"]] = y + step / 2 - 1
        panel.box(x, y, right - x, step - 2, _SHADE)
        panel.box(x, y, 5, step - 2, block["color"])
        words = f"{_title(scene, item['block'])}: {block['tasks']:,} {block['unit']}"
        mark = " ◆" if item["block"] in critical else ""
        panel.text(x + 10, y + step / 2 - 8, words + mark, room=right - x - 12)
        if len(items) == 1:
            _draw_tasks(panel, block, set(scene["critical"].tolist()), x, y + step + 4, right - x)
    if len(shown) < len(items):
        panel.text(10, 28 + len(shown) * step, f"and {len(items) - len(shown)} more", _MUTED)
    for edge in graph["edges"]:
        a, b = heights.get(edge["source"]), heights.get(edge["target"])
        if a and b and a < b:
            out, color = right + min(38, 8 + (b - a) / 4), _CRITICAL if edge["critical"] else _MUTED
            panel.line([right, a + 2, out, a + 2, out, b - 2, right, b - 2], color)
            panel.line([right + 4, b - 5, right, b - 2, right + 4, b + 1], color)
    return panel


def _swimlane(title: str, timeline: Json, blocks: list[Json], limit: float) -> _Panel:
    lanes = timeline["lanes"]
    step = float(np.clip(160 / max(len(lanes), 1), 4 / 3, 26))
    panel = _Panel(title, WIDTH, round(60 + step * len(lanes)))
    left, scale = 84, (WIDTH - 96) / (limit or 1)
    power = 10 ** np.floor(np.log10((limit or 1) / 8))
    stride = next(power * n for n in (1, 2, 5, 10) if 8 * power * n >= limit)
    for tick in np.arange(0, 0.95 * limit, stride):
        panel.line([left + tick * scale, 28, left + tick * scale, panel.height - 8], _LINE)
        panel.text(left + tick * scale + 3, 26, f"{tick:,.6g} µs", _MUTED)
    y, kind = 40.0, None
    for index, lane in enumerate(lanes):
        spans = slice(*timeline["firstSpan"][index : index + 2])
        if lane["kind"] != kind or step >= _ROW:
            y, kind = y + 4 * (lane["kind"] != kind), lane["kind"]
            lift = 8 if kind == "scheduler" and step < _ROW else 0
            panel.text(10, y - lift, lane["name"] if step >= _ROW else kind, _MUTED, left - 12)
        start, end = (left + timeline[key][spans] * scale for key in ("start", "end"))
        # One bar for each pixel that any starts in: the last, which reaches furthest.
        for at in np.flatnonzero(np.diff(start.astype(int), append=-1)):
            block = timeline["block"][spans][at]
            color = blocks[block]["color"] if 0 <= block < len(blocks) else "#98a2b3"
            panel.box(start[at], y, max(end[at] - start[at] - 1, 0.4), max(step - 1.4, 0), color)
        y += step
    return panel


def _timelines(session: Session, scene: Json) -> list[_Panel]:
    own = scene["timeline"]
    if session.baseline is None:
        title = f"TIMELINE of {scene['name']}: {own['latency']:,.1f} µs ({own['source']})"
        return [_swimlane(title, own, scene["blocks"], own["latency"])]
    compared = session.comparison()
    parts = [{**scene, **part} for part in compared["parts"]]
    limit = max(part["timeline"]["latency"] for part in parts)
    rows = compared["lines"][:8]
    table = _Panel("WHAT CHANGED, by source line", WIDTH, 36 + _ROW * len(rows))
    for at, row in enumerate(rows):
        table.text(10, 28 + at * _ROW, row["text"], room=400)
        for x, key, unit in ((420, "tasks", ""), (580, "busy", " µs"), (760, "waiting", " µs")):
            a, b = (f"{side[key]:,.0f}" if side else "-" for side in (row["before"], row["after"]))
            table.text(x, 28 + at * _ROW, f"{key} {a} → {b}{unit}", _MUTED)
    return [*(_swimlane(x["band"], x["timeline"], x["blocks"], limit) for x in parts), table]


def _code(session: Session, scene: Json) -> _Panel:
    source, listing = scene["source"], session.listing(0)
    rows = min(max(len(source), len(listing)), _MOST_ROWS)
    panel = _Panel("SOURCE AND TRACED IR", WIDTH, 36 + _ROW * rows)
    numbers = [source[row["line"]]["number"] if "line" in row else "" for row in listing]
    listing = [{**row, "number": number} for row, number in zip(listing, numbers, strict=True)]
    for x, lines in ((4, source), (WIDTH // 2, listing)):
        for at, row in enumerate(lines[:rows]):
            if at == rows - 1 and len(lines) > rows:
                row = {"text": f"and {len(lines) - at} more lines"}
            panel.text(x, 28 + at * _ROW, f"{row.get('number', ''):>4}", _MUTED)
            panel.text(x + 34, 28 + at * _ROW, row["text"], room=WIDTH // 2 - 40)
    return panel


def _words(title: str, lines: list[str]) -> _Panel:
    panel = _Panel(title, WIDTH, 36 + _ROW * len(lines))
    for at, line in enumerate(lines):
        panel.text(10, 28 + at * _ROW, line)
    return panel


def _tuning(sweep: Sweep) -> _Panel:
    return _words("TUNING", [*str(sweep).splitlines(), "", *map(repr, sweep.ranking[:5])])


def _wrong_values(wrong: Wrong) -> _Panel:
    return _words(f"CHECK FAILED: {wrong}", list(wrong.examples.values()))


def draw(session: Session) -> bytes:
    scene = session.current.scene
    has_tasks, has_code = len(scene["tasks"]["block"]) > 0, bool(scene["stages"])

    def wants(view: str) -> bool:
        return session.view in ("all", view)

    halves: list[Callable[[Session, Json, int], _Panel]] = []
    halves += [_tiles] if has_tasks and has_code and wants("tiles") else []
    halves += [_topology] if has_tasks and wants("topology") else []
    widths = (567, WIDTH - 567) if len(halves) == 2 else (WIDTH,)

    rows = [[_tuning(session.sweep)]] if session.sweep else []
    rows += [[_wrong_values(wrong)] for wrong in session.current.wrong or ()]
    if halves:
        rows.append([half(session, scene, w) for half, w in zip(halves, widths, strict=True)])
    # A view that this run lacks gives way to one that it has.
    if wants("timeline") or not (halves or has_code):
        rows += [[panel] for panel in _timelines(session, scene)]
    if has_code and (wants("ir") or not (halves or wants("timeline"))):
        rows.append([_code(session, scene)])

    height = sum(row[0].image.height for row in rows)
    page, y = Image.new("RGB", (round(WIDTH * _SCALE), height), "white"), 0
    for row in rows:
        for panel, x in zip(row, (0, row[0].image.width), strict=False):
            page.paste(panel.image, (x, y))
        y += row[0].image.height
    output = io.BytesIO()
    page.quantize(96, Image.Quantize.FASTOCTREE).save(output, "png")
    return output.getvalue()

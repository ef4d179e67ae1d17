"""A sweep's charts, as plain Plotly JSON. A point's `customdata` is its place in `candidates`."""

import html
import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pypto.ir.errors import FeError
from pypto_lab.tuning.space import describe, numbers

if TYPE_CHECKING:
    from pypto_lab.tuning.sweep import Candidate, Sweep

Json = dict[str, Any]
Placed = Sequence[tuple[int, float, float]]
"""Candidates by their position in the sweep, with an x and a y."""

_ORDER, _LATENCY = "candidate", "latency"
# These read on a light page and on a dark one.
_INK, _GRID, _BEST = "#7f8794", "rgba(127,135,148,0.2)", "#e8590c"
_MOST_POINTS = 600


class Figure(dict[str, Any]):
    """Shows itself in a notebook. `plotly.graph_objects.Figure(figure)` gives Plotly's own."""

    def _repr_mimebundle_(self, **_: object) -> Json:
        title = html.unescape(self["layout"]["title"]["text"])
        return {"application/vnd.plotly.v1+json": dict(self), "text/plain": f"<{title}>"}


def _escape(text: str) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(text, quote=False)


def _hover(candidate: Candidate) -> str:
    result = candidate.rejected or f"{candidate.latency_us:,.2f} µs"
    lines = [*textwrap.wrap(result, 60), *describe(candidate.config)]
    return "<br>".join(map(_escape, lines))


def _points(sweep: Sweep, name: str, placed: Placed, **marker: Any) -> Json:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": [x for _, x, _ in placed],
        "y": [y for _, _, y in placed],
        "customdata": [at for at, _, _ in placed],
        "hovertext": [_hover(sweep.candidates[at]) for at, _, _ in placed],
        "hoverinfo": "text",
        "marker": marker,
    }


def _traces(sweep: Sweep, placed: Placed, size: int) -> list[Json]:
    """The fastest candidate at each place, and those places where all were rejected."""

    def latency(point: tuple[int, float, float]) -> float:
        value = sweep.candidates[point[0]].latency_us
        return math.inf if value is None else value

    places: dict[tuple[float, float], tuple[int, float, float]] = {}
    for point in sorted(placed, key=latency):
        places.setdefault(point[1:], point)
    shown = list(places.values())
    shown = shown[:: -(-len(shown) // _MOST_POINTS) or 1]
    accepted = [point for point in shown if latency(point) < math.inf]
    traces = []
    if accepted:
        fastest = latency(accepted[0]) or 1.0
        slowdowns = [round(math.log2(max(latency(p) / fastest, 1)), 3) for p in reversed(accepted)]
        top = min(max(slowdowns[0], 0.05), 2.0)
        ticks = [top * step / 4 for step in range(5)]
        bar = {
            "title": {"text": f"µs, {sweep.kind}", "side": "right"},
            "tickvals": ticks,
            "ticktext": [
                f"{'≥ ' * (tick == top < slowdowns[0])}{fastest * 2**tick:,.1f}" for tick in ticks
            ],
            "thickness": 12,
            "outlinewidth": 0,
        }
        colours = {"color": slowdowns, "cmin": 0, "cmax": top, "colorbar": bar}
        style = {"colorscale": "Viridis", "reversescale": True, "line": {"color": _INK, "width": 1}}
        traces.append(_points(sweep, "tried", accepted[::-1], size=size, **colours, **style))
    if rejected := [point for point in shown if latency(point) == math.inf]:
        traces.append(_points(sweep, "rejected", rejected, symbol="x", size=8, color=_INK))
    ring = {"size": size + 10, "line": {"width": 2}}
    if written := [point for point in placed if point[0] == 0]:
        traces.append(
            _points(sweep, "as written", written, symbol="square-open", color=_INK, **ring)
        )
    if accepted:
        traces.append(
            _points(sweep, "best", accepted[:1], symbol="circle-open", color=_BEST, **ring)
        )
    return traces


def _ticks(values: Sequence[float]) -> list[float]:
    """For a logarithmic axis: the sizes themselves, else powers of two, else 1, 2, 5, 10..."""
    if all(isinstance(value, int) for value in values):
        sizes = sorted(set(values))
        return sizes if len(sizes) <= 8 else [2**n for n in range(int(sizes[-1]).bit_length())]
    decades = range(math.floor(math.log10(min(values))) - 2, math.ceil(math.log10(max(values))) + 2)
    return [float(f"{digit}e{decade}") for decade in decades for digit in (1, 2, 5)]


def _axis(title: str, values: Sequence[float], logarithmic: bool = True) -> Json:
    axis: Json = {"title": {"text": _escape(title)}, "gridcolor": _GRID, "zeroline": False}
    if logarithmic and values and 0 < min(values) <= max(values) < math.inf:
        ticks = _ticks(values)
        axis |= {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:g}" for tick in ticks]}
    return axis | {"automargin": True}


def _figure(title: str, data: list[Json], **layout: Any) -> Figure:
    plain = {
        # The title stays at the top, above a legend that takes two rows in a narrow figure.
        "title": {"text": _escape(title), "font": {"size": 14}, "x": 0.02, "y": 0.96},
        "template": {},
        "font": {"color": _INK},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "hovermode": "closest",
        "height": 380,
        "margin": {"l": 60, "r": 20, "t": 80, "b": 50},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    }
    return Figure(data=data, layout=plain | layout)


def _by_influence(sweep: Sweep, rows: Sequence[dict[str, float]]) -> list[str]:
    """The coordinates that vary, led by the one whose value limits the best latency most."""
    least: dict[str, dict[float, float]] = {}
    for candidate, row in zip(sweep.candidates, rows, strict=True):
        for name, value in row.items():
            known = least.setdefault(name, {})
            known[value] = min(known.get(value, math.inf), candidate.latency_us or math.inf)

    def influence(name: str) -> float:
        times = [math.log(time) for time in least[name].values() if time < math.inf]
        return sum(time - min(times) for time in times)

    return sorted((name for name in least if len(least[name]) > 1), key=influence, reverse=True)


def _move_together(rows: Sequence[dict[str, float]], a: str, b: str) -> bool:
    """Whether each coordinate fixes the other, so that a map of the two would be one line."""
    pairs = {(row.get(a), row.get(b)) for row in rows[1:]}  # The first is the kernel as written.
    return len(pairs) == len(dict(pairs)) == len({second for _, second in pairs})


def latency_map(sweep: Sweep, x: str | None, y: str | None) -> Figure:
    rows = [numbers(candidate.config) for candidate in sweep.candidates]
    names = _by_influence(sweep, rows)
    for at, (candidate, row) in enumerate(zip(sweep.candidates, rows, strict=True)):
        row[_ORDER] = at
        if candidate.latency_us is not None:
            row[_LATENCY] = candidate.latency_us
    known = list(dict.fromkeys(name for row in rows for name in row))
    for name in (x, y):
        if name is not None and name not in known:
            raise FeError(f"The sweep has no coordinate {name!r}. It has {known}.")
    chosen = [name for name in (x, y) if name]
    for name in names:
        if len(chosen) < 2 and not any(_move_together(rows, name, other) for other in chosen):
            chosen.append(name)
    spare = sorted(name for name in chosen if name not in (x, y))
    x = x or (spare.pop(0) if spare else _ORDER)
    y = y or (spare.pop(0) if spare else _LATENCY)
    placed = [(at, row[x], row[y]) for at, row in enumerate(rows) if x in row and y in row]
    y_title = f"latency in µs, {sweep.kind}" if y == _LATENCY else y
    return _figure(
        f"{sweep.name}: the fastest candidate at each point",
        _traces(sweep, placed, size=13),
        xaxis=_axis(x, [point[1] for point in placed], x != _ORDER),
        yaxis=_axis(y_title, [point[2] for point in placed], y != _ORDER),
    )


def _roof(name: str, gbps: float, peak: float, left: float, right: float, dash: str) -> Json:
    ridge = peak / (gbps / 1e3)
    xs = [left, ridge, right] if left < ridge < right else [left, right]
    ys = [min(peak, x * gbps / 1e3) for x in xs]
    line = {"color": _INK, "dash": dash, "width": 1.5}
    return {"type": "scatter", "mode": "lines", "name": name, "x": xs, "y": ys, "line": line}


def roofline(sweep: Sweep) -> Figure:
    title = f"{sweep.name}: roofline, {sweep.kind}"
    outcomes = {
        at: candidate.outcome
        for at, candidate in enumerate(sweep.candidates)
        if candidate.latency_us and candidate.outcome.flops and candidate.outcome.bytes_moved
    }
    if not outcomes:
        reason = (
            "No candidate did arithmetic." if sweep.backend == "sim" else "Tune on sim for one."
        )
        note = {"text": f"There is no roofline. {reason}", "showarrow": False}
        hidden = {"visible": False}
        return _figure(title, [], annotations=[note], xaxis=hidden, yaxis=hidden, height=160)
    placed = [
        (at, float(f"{o.flops / o.bytes_moved:.4g}"), float(f"{o.flops / us / 1e6:.4g}"))
        for at, o in outcomes.items()
        if (us := o.latency_us)
    ]
    chip = sweep.baseline.run.chip
    assert chip is not None
    peak = max(o.flops / o.compute_us / 1e6 for o in outcomes.values())
    intensities = [x for _, x, _ in placed] + [peak * 1e3 / chip.memory_gbps]
    span = min(intensities) / 4, max(intensities) * 4
    roofs = [
        _roof("memory roof", chip.memory_gbps, peak, *span, "solid"),
        _roof("L2 roof", chip.l2_gbps, peak, *span, "dash"),
    ]
    return _figure(
        title,
        roofs + _traces(sweep, placed, size=8),
        xaxis=_axis("operations per byte moved", intensities),
        yaxis=_axis("10¹² operations per second", [peak, *(y for _, _, y in placed)]),
    )

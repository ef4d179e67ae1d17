"""The lines that a cell prints. They hold nothing that varies between machines or runs."""

from pypto.ir.errors import PyptoError
from pypto.runs.run import Run
from pypto_lab.session import Launch

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


def _size(size: int) -> str:
    unit = min(max(size.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**unit:.4g} {_UNITS[unit]}"


def _estimate(run: Run) -> list[str]:
    """What does not depend on the host: the facts of an estimate, or of a loaded timeline."""
    if run.backend != "sim" and run.build is not None:
        return []
    try:
        timeline, moved = run.timeline, run.bytes_moved
    except PyptoError as error:
        return [f"no timeline ({error.message})"]
    tasks = int(timeline.count.sum())
    return [
        f"{tasks:,} {'task' if tasks == 1 else 'tasks'}",
        *([] if moved is None else [f"{_size(moved)} moved"]),
        f"{timeline.latency_us:,.2f} µs {timeline.source}",
    ]


def summarise(launch: Launch, launches: int = 1) -> str:
    run, wrong = launch.run, launch.wrong
    facts = _estimate(run)
    if launches > 1:
        facts.insert(0, f"launch {launch.number:,}" if wrong else f"last of {launches:,} launches")
    if wrong is not None:
        facts.append("check FAILED" if wrong else "check passed")
    chip = f" {run.arch}" if run.arch and run.backend != "cpu" else ""
    title = f"{run.name} on {run.backend}{chip}"
    details = [x.gist for x in wrong or ()]
    details += map(str, run.diagnostics.errors)
    return "\n  ".join([f"{title}: {', '.join(facts)}" if facts else title, *details])

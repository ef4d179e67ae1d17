"""Puts a workbench below a cell: a live widget, a summary, and a picture for when it is saved.

They are separate outputs because a front end that cannot find a widget shows nothing else of that
output. nbval compares the summary alone, as it ignores widgets and PNG pictures.
"""

import base64

from IPython import get_ipython
from IPython.display import display

from pypto.ir.errors import PyptoError
from pypto.runs.run import Run
from pypto_lab import cells, picture
from pypto_lab.session import Launch, Session, require_run
from pypto_lab.summary import summarise
from pypto_lab.tuning import Sweep
from pypto_lab.widget import Workbench

# Hides JupyterLab's "model not found" in the output before, once the kernel is gone. nbval compares
# this text, so a change to it fails every saved notebook.
_QUIET_WHEN_GONE = (
    '<style class="pl-quiet">.jp-OutputArea-child:has(+ * .pl-quiet) '
    ".jp-OutputArea-output:not(:has(*)) { display: none; }</style>"
)


def open_workbench(session: Session) -> Workbench:
    workbench = Workbench(session)
    cells.own(workbench)
    display(workbench)
    display({"text/html": _QUIET_WHEN_GONE, "text/plain": ""}, raw=True)
    return workbench


def save_picture(session: Session) -> None:
    try:
        png = picture.draw(session)
    except PyptoError as error:  # The kernel ran, so a launch too large to draw is no failure.
        print(f"The views are not shown. {error.message}")
        return
    data = {"image/png": base64.b64encode(png).decode()}
    display(data, metadata={"image/png": {"width": picture.WIDTH}}, raw=True)


def summarise_sweep(sweep: Sweep) -> str:
    # How far a search gets in its time budget depends on the machine: results go in the picture.
    return f"tuned {sweep.name} on {sweep.backend}"


def _present(session: Session, summary: str, static: bool) -> None:
    if not get_ipython():
        print(f"{summary}\nOutside a notebook, pypto_lab.write_report(run, path) has the views.")
        return
    if not static:
        open_workbench(session)
    print(summary)
    save_picture(session)


def show(subject: Run | Sweep, *, view: str = "all", static: bool = False) -> None:
    """Shows a Run or a tuning sweep below the cell.

    `view` opens `ir`, `tiles`, `topology` or `timeline` alone. `static` leaves out the widget.
    """
    session = Session(view)
    if isinstance(subject, Sweep):
        session.load_sweep(subject)
        _present(session, summarise_sweep(subject), static)
    else:
        require_run("show", subject)
        session.load([Launch(subject)])
        _present(session, summarise(Launch(subject)), static)


def compare(before: Run, after: Run, *, static: bool = False) -> None:
    """Shows two Runs on one time axis, and their difference by source line."""
    for run in (before, after):
        require_run("compare", run)
    session = Session("timeline", baseline=before)
    session.load([Launch(after)])
    summary = f"before: {summarise(Launch(before))}\nafter:  {summarise(Launch(after))}"
    _present(session, summary, static)

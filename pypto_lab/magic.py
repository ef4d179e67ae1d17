"""The `%%pypto` cell magic."""

import argparse
from collections.abc import Callable
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, magics_class, no_var_expand
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring

from pypto.chips import CHIPS
from pypto.frontend.recording import record
from pypto.ir.errors import PyptoError
from pypto_lab import cells
from pypto_lab.display import save_picture, summarise_sweep
from pypto_lab.launches import LaunchLog, Reference
from pypto_lab.progress import Progress
from pypto_lab.session import VIEWS, Session
from pypto_lab.summary import summarise
from pypto_lab.tuning import tune


def _identifier(text: str) -> str:
    if not text.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} cannot be the name of a variable")
    return text


@magics_class
class PyptoMagics(Magics):
    shell: InteractiveShell

    @magic_arguments(name="%pypto")
    @argument("--backend", choices=("cpu", "sim", "npu"), help="where kernels run (default: sim)")
    @argument("--arch", choices=list(CHIPS), help="the chip to simulate")
    @argument("--view", choices=VIEWS, default="all", help="the view that opens first")
    @argument("--check", metavar="FUNCTION", help="writes the expected results into its arguments")
    @argument("--tune", action="store_true", help="search the last launch's tile shapes")
    @argument("--static", action="store_true", help="show a picture, without the widget")
    @argument("-o", dest="name", type=_identifier, help="bind the last Run to this name")
    @no_var_expand
    @cell_magic
    def pypto(self, line: str, cell: str) -> Any:
        """Run the cell as ordinary Python, and show the kernels that it launches."""
        __tracebackhide__ = True
        flags = parse_argstring(self.pypto, line.partition("#")[0])
        session = Session(flags.view)
        log = LaunchLog(self._reference(flags.check) if flags.check else None)
        progress = Progress(session, log)
        try:
            with record(
                progress.on_run,
                backend=flags.backend,
                arch=flags.arch,
                default_backend="sim",
                on_stage=None if flags.static else progress.on_stage,
                on_values=log.check if flags.check else None,
            ):
                result = cells.run_body(self.shell, f"%%pypto {line}".strip(), cell)
        except BaseException:
            self._conclude(progress, flags.name, tunes=False)
            raise
        self._conclude(progress, flags.name, tunes=flags.tune)
        if not log.counts and (flags.name or flags.check or flags.tune):
            raise UsageError("The cell launched no kernel. Call one that has `@pypto.jit`.")
        if log.errors and not log.checked:
            error = [*log.errors.values()][-1]
            cells.start_traceback_in_cell(self.shell, error)
            raise error
        if flags.check and not log.checked:
            run = log.kept()[-1].run
            names = (
                [*(name for name, _ in run.program.parameters), *run.constants]
                if run.program
                else []
            )
            raise UsageError(
                f"--check {flags.check} checked nothing. It needs a launch with values, and must "
                f"take the kernel's arguments: {flags.check}({', '.join(names)})."
            )
        return result

    def _reference(self, name: str) -> Reference:
        def find() -> Callable[..., Any]:
            try:
                function = self.shell.ev(name)
            except (NameError, AttributeError, SyntaxError) as error:
                message = f"--check {name}: {error}. Define it before the kernel is called."
                raise UsageError(message) from None
            if not callable(function):
                raise UsageError(
                    f"--check {name}: it is a {type(function).__name__}, not a function."
                )
            return function

        return Reference(name, find)

    def _conclude(self, progress: Progress, name: str | None, tunes: bool) -> None:
        """Shows what was launched, even if the cell then failed."""
        progress.stop()
        log, session = progress.log, progress.session
        launches = log.kept()
        if not launches:
            session.shown = None
            progress.settle()
            return
        if name:
            self.shell.user_ns[name] = launches[-1].run
        for launch in log.telling():
            print(summarise(launch, log.counts[launch.run.name]))
            if error := log.errors.get(launch.run.name):
                print(f"  not checked: the reference raised {type(error).__name__}")
        session.load(launches)
        try:
            if tunes:
                sweep = tune(launches[-1].run, on_progress=progress.on_sweep)
                session.load_sweep(sweep)
                print(summarise_sweep(sweep))
        finally:
            session.running = False
            progress.settle()
            save_picture(session)


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.register_magics(PyptoMagics)
    PyptoError._render_traceback_ = cells.short_traceback  # type: ignore[attr-defined]

"""`python -m pypto_lab`: a report of a saved run, and notebooks saved for regression tests."""

import argparse
import shutil
import sys
from pathlib import Path

import pypto
from pypto.ir.errors import PyptoError
from pypto_lab.report import write_report

_WIDGET = "application/vnd.jupyter.widget-view+json"


def report(arguments: argparse.Namespace) -> None:
    run = pypto.load_run(arguments.folder)
    folder = arguments.folder if arguments.folder.is_dir() else arguments.folder.parent
    print(write_report(run, arguments.output or folder / "report.html"))


def refresh(arguments: argparse.Namespace) -> None:
    # These come with JupyterLab, which a report does not need.
    import nbformat
    from jupyter_client.kernelspec import NoSuchKernel
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, DeadKernelError
    from traitlets.config import Config

    for path in arguments.notebooks:
        try:
            notebook = nbformat.read(path, as_version=4)
        except (ValueError, nbformat.ValidationError) as error:
            sys.exit(f"{path} is not a notebook. {error}")
        client = NotebookClient(
            notebook,
            config=Config({"KernelManager": {"transport_encryption": "auto"}}),
            store_widget_state=False,
            record_timing=False,
            coalesce_streams=True,
        )
        try:
            client.execute(cwd=str(path.parent))
        except (CellExecutionError, DeadKernelError, NoSuchKernel) as error:
            sys.exit(f"{path} was left as it was, because it did not run to its end.\n{error}")
        notebook.metadata.pop("widgets", None)
        for cell in notebook.cells:
            for output in cell.get("outputs", ()):
                output.get("data", {}).pop(_WIDGET, None)
        # A notebook is never left half written.
        target = path.resolve()
        draft = target.with_name(f".{target.name}.tmp")
        nbformat.write(notebook, draft)
        shutil.copymode(target, draft)
        draft.replace(target)
        print(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m pypto_lab")
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("report", help="write a saved run as one interactive HTML page")
    command.add_argument("folder", type=Path, help="what `run.save` or a debug launch wrote")
    command.add_argument("-o", "--output", type=Path, help="default: report.html in the folder")
    command.set_defaults(action=report)
    command = commands.add_parser("refresh", help="run notebooks and save them without widgets")
    command.add_argument("notebooks", type=Path, nargs="+")
    command.set_defaults(action=refresh)
    arguments = parser.parse_args()
    try:
        arguments.action(arguments)
    except (PyptoError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

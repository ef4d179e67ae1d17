"""`python -m pypto script.py`: runs a program that imports `torch_npu` before `pypto`.

`python -m pypto doctor` checks the setup for an Ascend card.
"""

import argparse
import runpy
import sys
from pathlib import Path


def run_script(script: str, arguments: list[str]) -> None:
    """Runs `script` as `python script` would."""
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    runpy.run_path(script, run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m pypto",
        description="Run a Python program with pypto imported first, so that `import torch_npu` "
        "and the npu device work without an Ascend card.",
        epilog="`python -m pypto doctor` checks the setup for a real card and runs a self-test.",
    )
    parser.add_argument("script", help="the program to run")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the program")
    # Only the first word is ours: argparse would drop a `--` meant for the program.
    script = parser.parse_args(sys.argv[1:2]).script
    if script == "doctor":
        from pypto import doctor

        sys.exit(doctor.main())
    elif Path(script).exists():
        run_script(script, sys.argv[2:])
    else:
        parser.error(f"can't open {script!r}: no such file")


if __name__ == "__main__":
    main()

"""Times the CPU back end against PyTorch, checks its values, and prints Markdown tables."""

import argparse
import ctypes
import platform
import re
import sys
import traceback
from pathlib import Path

import torch

from benchmarks import report
from benchmarks.contest import Contest, Result
from benchmarks.groups import GROUPS

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
MARK = "<!-- Written by `python -m benchmarks --write` from here on. -->"
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Spares torch a page fault for every 4 KB of its results, which kernels write in place."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="run cases that match any of these regexes")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--eager", action="store_true", help="save time: skip torch.compile")
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{PAGE.name}")
    options = parser.parse_args()
    if options.write and (options.patterns or options.eager):
        parser.error("--write needs a full run, without patterns or --eager")
    try:
        patterns = [re.compile(pattern, re.IGNORECASE) for pattern in options.patterns or [""]]
    except re.error as error:
        parser.error(f"{error.pattern!r} is not a regular expression: {error}")
    cases = {
        f"{group}: {case}": make
        for group, members in GROUPS.items()
        for case, make in members.items()
        if any(pattern.search(f"{group}: {case}") for pattern in patterns)
        if not (options.eager and group in ("first call", "launch"))
    }
    if not cases:
        parser.error("no case matches; see --list")
    if options.list:
        print("\n".join(cases))
        return 0

    keep_freed_memory()
    print(f"{report.setting()}\n\n{report.header(report.CASE_COLUMNS)}", flush=True)
    results: dict[str, Result] = {}
    for name, make in cases.items():
        torch.manual_seed(0)
        try:
            case = make()
            results[name] = case.run(not options.eager) if isinstance(case, Contest) else case
            print(report.case_row(name, results[name]), flush=True)
        except Exception as error:
            print(f"{name} failed:", *traceback.format_exception_only(error), file=sys.stderr)
    print(f"\n{report.summary(results)}")
    failures = len(cases) - len(results)
    if failures:
        print(f"\n{failures} of {len(cases)} cases failed.", file=sys.stderr)
    elif options.write:
        introduction = PAGE.read_text("utf-8").partition(MARK)[0]
        PAGE.write_text(f"{introduction}{MARK}\n\n{report.page(results)}\n", "utf-8")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

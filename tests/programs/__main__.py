"""A long run of the generator: `python -m tests.programs --programs 20000`."""

import argparse
import collections
import faulthandler
import itertools
import sys
import tempfile
import time
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, seed, settings

from tests.programs.checks import Disagreement, Skipped, check
from tests.programs.generator import ProgramWriter, programs
from tests.programs.shrink import shrink
from tests.programs.wild import WildWriter


def draw(writer, number, count):
    """A batch of cases from Hypothesis, the same for the same `number`."""
    cases = []

    @seed(number)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(writer))
    def collect(case):
        cases.append(case)

    collect()
    return cases


def distinct_cases(writer, first_seed):
    seen = set()
    for number in itertools.count(first_seed):
        for case in draw(writer, number, 50):
            if (key := hash(case.body)) not in seen:
                seen.add(key)
                yield case


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.programs", description=__doc__)
    parser.add_argument("--programs", type=int, default=20000, help="stop after this many agree")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="or after this long")
    parser.add_argument("--failures", type=int, default=10, help="or after this many disagree")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--wild", action="store_true", help="use hostile numbers")
    options = parser.parse_args()

    # A stray access ends the process, so the running case is kept where it can be found.
    current = Path(tempfile.mkdtemp(prefix="programs-")) / "current.py"
    print(f"The running program is in {current}", flush=True)
    faulthandler.enable()
    tally, start = collections.Counter(), time.monotonic()
    for case in distinct_cases(WildWriter if options.wild else ProgramWriter, options.seed):
        current.write_text(repr(case))
        try:
            tally[check(case)] += 1
        except Skipped as reason:
            tally[f"skipped, {reason}"] += 1
        except Disagreement as failure:
            tally["disagreed"] += 1
            print("\n{1}\n{0}".format(*shrink(case, failure)), flush=True)
        agreed, minutes = tally["ran"] + tally["raised"], (time.monotonic() - start) / 60
        done = (
            agreed >= options.programs
            or minutes >= options.minutes
            or tally["disagreed"] >= options.failures
        )
        if done or tally.total() % 250 == 0:
            print(f"{minutes:.1f} min: {dict(tally.most_common())}", flush=True)
        if done:
            break
    current.unlink()
    current.parent.rmdir()
    sys.exit(bool(tally["disagreed"]))


if __name__ == "__main__":
    main()

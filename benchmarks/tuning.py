"""Tunes gallery kernels on sim with the default space and budget.

Run it with `python -m benchmarks.tuning [--size small] [--reference] [NAME...]`.
"""

import argparse

from pypto_lab.gallery import EXAMPLES
from pypto_lab.tuning import Sweep, tune
from pypto_lab.tuning.space import dimensions


def reference_latency(sweep: Sweep) -> float:
    """The best after trying every option of each dimension in turn: for one, the whole space."""
    start, best = sweep.baseline.run, sweep.best
    for dimension in dimensions(start, None):
        configs = [best.config | option for option in dimension.options]
        best = tune(start, space=configs, budget_s=float("inf")).best
    assert best.latency_us is not None
    return best.latency_us


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXAMPLES))
    parser.add_argument("--size", choices=("small", "large"), default="large")
    parser.add_argument("--reference", action="store_true", help="compare with every tile: slow")
    options = parser.parse_args()
    if unknown := set(options.names) - set(EXAMPLES):
        parser.error(f"the gallery has no {', '.join(unknown)}")
    print("| Kernel | Space | Candidates | Seconds | Estimated gain | Above the reference |")
    print("|---" * 6 + "|")
    for name in options.names or EXAMPLES:
        example = EXAMPLES[name]
        sweep = tune(example.kernel, *example.arguments(options.size))
        best, written = sweep.best.latency_us, sweep.baseline.latency_us
        assert best and written
        gap = f"{best / reference_latency(sweep) - 1:.1%}" if options.reference else ""
        counts = f"{sweep.size:,} | {len(sweep):,} | {sweep.seconds:.1f}"
        print(f"| {name} | {counts} | {written / best:.2f}× | {gap} |", flush=True)


if __name__ == "__main__":
    main()

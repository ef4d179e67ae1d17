"""Fits the polynomials of the CPU's FP32 maths, and prints `maths/coefficients.py`.

python tools/fit_polynomials.py > pypto/backends/cpu/maths/coefficients.py
"""

import math
import textwrap
from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
LIMITS = {"ERF_LIMIT": 3.998, "ERF_PIECES_PER_UNIT": 3.875, "ERFC_LIMIT": 10.125, "ERFC_SHIFT": 2.0}


def minimax(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Lawson's iteration: least squares, weighted ever more towards the worst points."""
    weights = np.ones_like(target)
    for _ in range(200):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        weights *= np.abs(basis @ solution - target) + 1e-30
        weights /= weights.sum()
    return solution


def nodes(low: float, high: float) -> np.ndarray:
    return low + (high - low) * (1 - np.cos(np.pi * (np.arange(1000) + 0.5) / 1000)) / 2


def solve(basis: np.ndarray, target: np.ndarray) -> tuple[list[float], float]:
    """FP32 coefficients and their largest error. Later terms absorb the rounding of earlier."""
    found = []
    for term in range(basis.shape[1]):
        rounded = np.float32(minimax(basis[:, term:], target)[0])
        target = target - basis[:, term] * float(rounded)
        found.append(float(str(rounded)))
    return found, np.abs(target).max()


def fit(
    name: str,
    meaning: str,
    terms: int,
    interval: tuple[float, float],
    target: Function,
    weight: Function,
    variable: Function = lambda x: x,
) -> None:
    """Minimises `weight * (p(variable) - target)`."""
    x = nodes(*interval)
    basis = np.vander(variable(x), terms, increasing=True) * weight(x)[:, None]
    found, error = solve(basis, target(x) * weight(x))
    print(f"\n# {meaning}; relative error {error:.1e}\n{name} = (")
    print("".join(f"    {c},\n" for c in found) + ")")


def fit_erf_pieces() -> None:
    pieces, worst = [], 0.0
    for piece in range(16):
        t = nodes(-0.5 if piece else 0, 0.5)
        exact = erf((piece + t) / LIMITS["ERF_PIECES_PER_UNIT"])
        basis = np.vander(t, 6, increasing=True) / exact[:, None]
        found, error = solve(basis if piece else basis[:, 1:], np.ones_like(t))
        pieces.append(found if piece else [0.0, *found])
        worst = max(worst, error)
    print("\n# erf((piece + t) / ERF_PIECES_PER_UNIT) = p(t), a row for each power of t")
    print(f"# Relative error {worst:.1e}\n# fmt: off\nERF_PIECES = (")
    for row in zip(*pieces, strict=True):
        print(
            textwrap.fill(
                f"{row},",
                100,
                initial_indent=" " * 4,
                subsequent_indent=" " * 5,
                break_on_hyphens=False,
            )
        )
    print(")\n# fmt: on")


def main() -> None:
    print('"""Minimax polynomials `p`, constant term first, from tools/fit_polynomials.py."""\n')
    for name, value in LIMITS.items():
        print(f"{name} = {value}")
    octave, shift = (-0.347, 0.347), LIMITS["ERFC_SHIFT"]
    fit("EXP", "exp(x) = 1 + x p(x)", 5, octave, lambda x: np.expm1(x) / x, lambda x: x / np.exp(x))
    fit(
        "EXP2",
        "exp2(x) = 1 + x p(x)",
        5,
        (-0.5001, 0.5001),
        lambda x: np.expm1(x * np.log(2)) / x,
        lambda x: x / 2**x,
    )
    fit(
        "EXPM1",
        "expm1(x) = x + x² p(x)",
        5,
        octave,
        lambda x: (np.expm1(x) - x) / x**2,
        lambda x: x**2 / np.expm1(x),
    )
    fit(
        "LOG",
        "log1p(x) = x + x² p(x)",
        8,
        (0.5**0.5 - 1, 2**0.5 - 1),
        lambda x: (np.log1p(x) - x) / x**2,
        lambda x: x**2 / np.log1p(x),
    )
    fit(
        "SIN",
        "sin(x) = x + x³ p(x²)",
        4,
        (0, 1.571),
        lambda x: (np.sin(x) - x) / x**3,
        lambda x: x**3 / np.sin(x),
        np.square,
    )
    fit(
        "ATAN",
        "atan(x) = x + x³ p(x²)",
        8,
        (0, 1),
        lambda x: (np.arctan(x) - x) / x**3,
        lambda x: x**3 / np.arctan(x),
        np.square,
    )
    fit(
        "ERF",
        "erf(x) = -expm1(x p(x) - x)",
        8,
        (0, LIMITS["ERF_LIMIT"]),
        lambda x: np.log(erfc(x)) / x + 1,
        lambda x: x * erfc(x) / erf(x),
    )
    fit(
        "ERFC",
        "erfc(x) = exp(p(x / d) - x²) / d, where d = x + ERFC_SHIFT",
        11,
        (0, LIMITS["ERFC_LIMIT"]),
        lambda x: np.log(erfc(x) * (x + shift)) + x**2,
        np.ones_like,
        lambda x: x / (x + shift),
    )
    fit_erf_pieces()


if __name__ == "__main__":
    main()

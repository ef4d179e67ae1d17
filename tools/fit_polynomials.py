"""Fits the polynomials of the CPU's FP32 maths, and prints `maths/coefficients.py`.

python tools/fit_polynomials.py > pypto/backends/cpu/maths/coefficients.py
"""

import math
from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
LIMITS = {"ERF_LIMIT": 4.0, "ERFC_LIMIT": 10.125, "ERFC_SHIFT": 2.0}


def minimax(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Lawson's iteration: least squares, weighted ever more towards the worst points."""
    weights = np.ones_like(target)
    for _ in range(200):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        weights *= np.abs(basis @ solution - target) + 1e-30
        weights /= weights.sum()
    return solution


def fit(
    name: str,
    meaning: str,
    terms: int,
    interval: tuple[float, float],
    target: Function,
    weight: Function,
    variable: Function = lambda x: x,
) -> None:
    """Minimises `weight * (p(variable) - target)`. Later terms absorb the rounding of earlier."""
    low, high = interval
    x = low + (high - low) * (1 - np.cos(np.pi * (np.arange(1000) + 0.5) / 1000)) / 2
    basis = np.vander(variable(x), terms, increasing=True) * weight(x)[:, None]
    rest = target(x) * weight(x)
    found = []
    for term in range(terms):
        found.append(np.float32(minimax(basis[:, term:], rest)[0]))
        rest = rest - basis[:, term] * float(found[-1])
    print(f"\n# {meaning}; relative error {np.abs(rest).max():.1e}\n{name} = (")
    print("".join(f"    {float(str(c))},\n" for c in found) + ")")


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


if __name__ == "__main__":
    main()

"""Prints crates/codegen/src/math/coefficients.rs: minimax polynomials for the elementary functions.

Needs mpmath. Run rustfmt on the output.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp

mp.mp.dps = 50
Function = Callable[[Any], Any]


def minimax(f: Function, weight: Function, low: Any, high: Any, terms: int) -> tuple[list[Any], Any]:
    """Remez's exchange on a grid. Gives the coefficients, lowest first, and the worst weighted error."""
    points = 40 * terms
    grid = [
        (low + high) / 2 - (high - low) / 2 * mp.cospi((i + mp.mpf(0.37)) / points) for i in range(points)
    ]
    values, weights = [f(x) for x in grid], [weight(x) for x in grid]
    nodes = [round(i * (points - 21) / terms) + 20 for i in range(terms + 1)]
    for _ in range(12):
        rows = [[grid[n] ** k for k in range(terms)] + [(-1) ** i / weights[n]] for i, n in enumerate(nodes)]
        solved = list(mp.lu_solve(mp.matrix(rows), mp.matrix([values[n] for n in nodes])))[:terms]
        errors = [
            (mp.polyval(solved[::-1], x) - y) * w for x, y, w in zip(grid, values, weights, strict=True)
        ]
        peaks = [0]
        for i, error in enumerate(errors):
            if (error > 0) != (errors[peaks[-1]] > 0):
                peaks.append(i)
            elif abs(error) > abs(errors[peaks[-1]]):
                peaks[-1] = i
        while len(peaks) > terms + 1:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        nodes = peaks
    return solved, max(map(abs, errors))


def table(name: str, meaning: str, f: Function, weight: Function, span: tuple[Any, Any], *terms: int) -> None:
    fits = [minimax(f, weight, *span, count) for count in terms]
    errors = ", ".join(mp.nstr(error, 2) for _, error in fits)
    lists = ", ".join("&[" + ", ".join(repr(float(c)) for c in fit) + "]" for fit, _ in fits)
    print(f"\n/// {meaning}. Error: {errors}.")
    print(f"pub(super) const {name}: [&[f64]; {len(terms)}] = [{lists}];")


def of_root(f: Function) -> Function:
    return lambda z: f(mp.sqrt(z))


def main() -> None:
    print(
        "//! Made by `tools/coefficients.py`. Each `P` has its lowest term first, and comes in rising precision:"
    )
    print(
        "//! for `f32`, for `f64`, and, if the first will not do, for an `f32` function that is computed in `f64`."
    )
    # An `f32` quotient by pi / 2 is up to 6% off at the largest angles that generated code reduces.
    reach, quarter = mp.ln(2) / 2 * 1.001, (mp.pi / 4 * 1.06) ** 2
    table(
        "EXP",
        "`exp(r) = 1 + r + r^2 P(r)`",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r),
        (-reach, reach),
        5,
        11,
        7,
    )
    near_one = (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1)
    table(
        "LOG",
        "`log(1 + f) = f + f^2 P(f)`",
        lambda f: (mp.log1p(f) - f) / f**2,
        lambda f: abs(f),
        near_one,
        9,
        21,
        13,
    )
    table(
        "ATANH",
        "`2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2)`, for `f64`",
        of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
        lambda z: z * z,
        (0, 0.0295),
        8,
    )
    table(
        "SIN",
        "`sin(r) = r + r^3 P(r^2)`",
        of_root(lambda r: (mp.sin(r) - r) / r**3),
        lambda z: z,
        (0, quarter),
        3,
        6,
    )
    table(
        "COS",
        "`cos(r) = 1 + r^2 P(r^2)`",
        of_root(lambda r: (mp.cos(r) - 1) / r**2),
        lambda z: z,
        (0, quarter),
        4,
        7,
    )
    table(
        "ATAN",
        "`atan(t) = t + t^3 P(t^2)`",
        of_root(lambda t: (mp.atan(t) - t) / t**3),
        lambda z: z,
        (0, 1),
        9,
        21,
        11,
    )
    table(
        "TANH",
        "`tanh(x) = x + x^3 P(x^2)` below 0.55",
        of_root(lambda x: (mp.tanh(x) - x) / x**3),
        lambda z: z,
        (0, 0.31),
        5,
        11,
    )
    table(
        "ERF_NEAR",
        "`erf(x) = x + x P(x^2)` below 1",
        of_root(lambda x: mp.erf(x) / x - 1),
        lambda _: 1,
        (0, 1),
        7,
        13,
    )
    table(
        "ERF_FAR",
        "`erfc(x) = exp(P(x - 1))` from 1 to 4",
        lambda d: mp.ln(mp.erfc(d + 1)),
        lambda d: mp.erfc(d + 1),
        (0, 3),
        7,
    )
    table(
        "ERF_WIDE",
        "`erfc(x) = exp(P(x - 1))` from 1 to 6, for `f64`",
        lambda d: mp.ln(mp.erfc(d + 1)),
        lambda d: mp.erfc(d + 1) + 1e-12,
        (0, 5),
        19,
    )
    table(
        "SINH",
        "`sinh(x) = x + x^3 P(x^2)` below 1, for `f64`",
        of_root(lambda x: (mp.sinh(x) - x) / x**3),
        lambda z: z,
        (0, 1),
        7,
    )
    table(
        "ASIN",
        "`asin(x) = x + x^3 P(x^2)` up to a half, for `f64`",
        of_root(lambda x: (mp.asin(x) - x) / x**3),
        lambda z: z,
        (0, 0.25),
        13,
    )
    table(
        "TAN",
        "`tan(r) = r + r^3 P(r^2)`",
        of_root(lambda r: (mp.tan(r) - r) / r**3),
        lambda z: z,
        (0, (mp.pi / 4 * 1.01) ** 2),
        9,
        15,
    )
    gamma_tables()


def gamma_tables() -> None:
    root = mp.findroot(mp.digamma, 1.46)

    def near(name: str, meaning: str, f: Function, end: int, *terms: int) -> None:
        def mapped(u: Any) -> Any:
            return f(1.25 * (1 + u) / (1 - u))

        meaning = f"`{meaning} P((z - 5/4) / (z + 5/4))` from a half to {end}"
        table(
            name,
            meaning,
            mapped,
            lambda u: 1 / mapped(u),
            (mp.mpf(-3) / 7, mp.mpf(end - 1.25) / (end + 1.25)),
            *terms,
        )

    near(
        "LGAMMA_NEAR", "lgamma(z) = (z - 1) (z - 2)", lambda z: mp.loggamma(z) / (z - 1) / (z - 2), 3, 14, 25
    )
    near("DIGAMMA_NEAR", "digamma(z) = (z - root)", lambda z: mp.digamma(z) / (z - root), 2, 14, 24)
    table(
        "LGAMMA_FAR",
        "`lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x` from 3",
        of_root(lambda r: (mp.loggamma(1 / r) + (1 / r - 0.5) * mp.ln(r) + 1 / r - mp.ln(2 * mp.pi) / 2) / r),
        lambda v: mp.sqrt(v) + 0.01,
        (0, mp.mpf(1) / 9),
        5,
        11,
    )
    table(
        "DIGAMMA_FAR",
        "`digamma(x) = log(x) - 1 / 2x - P(1 / x^2) / x^2` from 2",
        of_root(lambda r: (-mp.ln(r) - r / 2 - mp.digamma(1 / r)) / r**2),
        lambda v: v + 0.001,
        (0, 0.25),
        7,
        15,
    )


if __name__ == "__main__":
    main()

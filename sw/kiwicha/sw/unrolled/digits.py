"""Round weights to sums of powers of two. A digit is an adder, so each must be worth its LUTs."""

import numpy as np

from ..net.arithmetic import Array

_MOST_DIGITS = 12
_BLOCK = 512


def _covariance(rows: Array, spans: Array, count: int) -> Array:
    """Drawn toward its diagonal where the rows are few, so that no weight leans on a chance likeness."""
    centred = rows - rows.mean(0)
    covariance = centred.T @ centred / len(rows)
    doubt = min(max(len(spans) / count, 0.02), 1)
    unseen = spans**2 / (16 * count) + 1e-3
    return (1 - doubt) * covariance + np.diag(doubt * covariance.diagonal() + unseen)


def _cheapest(wanted: Array, error_luts: Array, digit_luts: float) -> tuple[Array, Array]:
    """The whole numbers that cost least, in digits and in squared error, and that cost."""
    best, least = np.zeros_like(wanted), error_luts * wanted**2
    rounded = best
    for digits in range(1, _MOST_DIGITS + 1):
        if least.max() <= digits * digit_luts:
            break
        rest = np.rint(wanted - rounded)
        rounded = rounded + np.sign(rest) * np.exp2(np.frexp(rest * (4 / 3))[1] - 1.0)
        cost = error_luts * (wanted - rounded) ** 2 + digits * digit_luts
        best, least = np.where(cost < least, rounded, best), np.minimum(cost, least)
    return best, least


def round_to_digits(
    wanted: Array, rows: Array, spans: Array, error_luts: Array, rate: float, count: int
) -> tuple[Array, Array]:
    """Whole weights near `wanted` (input, output), and each output's cost in LUTs.

    `rows` are typical inputs, `count` of them independent, that range over `spans`. An error of one in an
    output costs its `error_luts`. Each weight makes up for the errors of those before it, as in GPTQ.
    Zeros stay zeros.
    """
    rounded, costs = np.zeros_like(wanted), np.zeros(wanted.shape[1])
    digit_luts = 0.65 * rate * (np.log2(spans + 1) + 3.5)
    live = np.flatnonzero(spans > 0)
    for start in range(0, len(live), _BLOCK):
        block = live[start : start + _BLOCK]
        covariance = _covariance(rows[:, block], spans[block], count)
        order = np.argsort(-covariance.diagonal(), kind="stable")
        upper = np.linalg.cholesky(covariance[np.ix_(order[::-1], order[::-1])])[::-1, ::-1]
        errors = np.zeros((len(block), wanted.shape[1]))
        for at, row in enumerate(block[order]):
            owed = upper[:at, at] / upper[at, at] @ errors[:at]
            aim = np.where(wanted[row] != 0, wanted[row] + owed, 0)
            rounded[row], cost = _cheapest(aim, error_luts * upper[at, at] ** 2, float(digit_luts[row]))
            errors[at], costs = wanted[row] - rounded[row], costs + cost
    return rounded, costs

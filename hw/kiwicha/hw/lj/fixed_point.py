"""The Lennard-Jones pipeline in fixed point.

Values inside are 36 bits, two DSP operands wide. ``UQm.n`` is unsigned, with m bits before the point and n
after it. A product keeps its upper half, so the integer bits of its factors add up.
"""

from amaranth import Cat, Const, Mux, signed

from ..arith.longhand import MULTIPLY_HIGH_LATENCY, divide, multiply, multiply_high
from ..pipeline import Stages, Timed

OPERAND_BITS = 32
R_FRACTION_BITS = 28
R2_FRACTION_BITS = 24
PARAMETER_FRACTION_BITS = 31
"""Of epsilon and sigma."""
RESULT_BITS = 64
RESULT_FRACTION_BITS = 32
SATURATED = 2 ** (RESULT_BITS - 1) - 1
"""Both results of a pair that is out of range: one with ``r <= 1/4`` or ``r <= sigma / 2``."""

_WIDTH = 36


def lennard_jones(
    s: Stages, *, distance: Timed, epsilon: Timed, sigma: Timed, squared: bool
) -> dict[str, Timed]:
    """One pair a cycle, in 25 DSP blocks, and 3 more if `distance` is r and not r squared."""
    interacts = s.register(epsilon.now != 0)
    s.advance()

    if not squared:
        r = _widen(s, distance)
        distance = s.wire(multiply_high(s, r, r).now[-OPERAND_BITS:])
    sixteenth = 2 ** (R2_FRACTION_BITS - 4)
    too_close = s.register(distance.now <= sixteenth)
    inverse, _ = divide(s, s.constant(2 * sixteenth, OPERAND_BITS), distance, _WIDTH)  # UQ4.32

    # Square sigma as late as possible: it waits in a RAM, where 32 bits cost less than 36.
    s.cycle -= MULTIPLY_HIGH_LATENCY
    sigma = _widen(s, sigma)
    sigma2 = multiply_high(s, sigma, sigma)  # UQ2.34

    ratio = multiply_high(s, sigma2, inverse)  # UQ6.30
    out_of_range = s.register(interacts.now & (too_close.now | ratio.now[-4:].any()))
    s2 = _widen(s, s.wire(ratio.now[:-4]))  # UQ2.34
    s4 = multiply_high(s, s2, s2)  # UQ4.32
    s6 = multiply_high(s, s4, s2)  # UQ6.30

    e6 = multiply_high(s, _widen(s, epsilon), s6)  # UQ7.29
    repulsion = s.wire(multiply(s, e6, s6).now[27:])  # UQ13.32
    attraction = s.wire(e6.now.shift_left(3))  # UQ7.32

    # The energy is 4 (repulsion - attraction), and the force factor 24 (2 repulsion - attraction) / r^2.
    quarter_energy = s.register(repulsion.now - attraction.now)
    push = s.register(repulsion.now.shift_left(1) - attraction.now)
    pull = s.register(attraction.now - repulsion.now.shift_left(1))
    s.advance()

    attracts = s.wire(push.now[-1])
    magnitude = s.register(Mux(attracts.now, pull.now, push.now), len(push) - 1)
    s.advance()

    tripled = multiply(s, magnitude, s.constant(3, 2))
    size = s.wire(multiply(s, tripled, inverse).now[RESULT_FRACTION_BITS - 3 :])
    force = s.register(
        (Cat(size.now, 0) ^ attracts.now.replicate(len(size) + 1)) + attracts.now, signed(len(size) + 1)
    )
    s.advance()

    results = {"energy": quarter_energy.now.shift_left(2), "force": force.now}
    return {
        name: s.register(Mux(out_of_range.now, SATURATED, result), signed(RESULT_BITS), name=name)
        for name, result in results.items()
    }


def _widen(s: Stages, value: Timed) -> Timed:
    return s.wire(Cat(Const(0, _WIDTH - len(value)), value.now), name="wide")

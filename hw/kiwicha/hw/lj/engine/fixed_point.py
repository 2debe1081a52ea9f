"""A pair's energy and force in fixed point, from its distance along each axis. 35 DSP blocks.

Lengths are in cutoffs. With ``r**2 = m / 2**(zeros + 1)``, tables give ``m**-3`` and ``m**-4``, and

    s6 = sigma**6 / r**6
    energy = epsilon * s6 * s6 - epsilon * s6 - shift
    force = slope / r**8 * (s6 - 1/2) * distance

where `sigma` and `slope` are each a significand with a shift. ``UQm.n`` has n bits after the point.
"""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth import Cat, Mux, signed

from ...arith.longhand import LIMB_BITS, multiply, multiply_high
from ...pipeline import Stages, Timed
from .config import Precision
from .powers import INDEX_BITS, parabolas

SIGNIFICAND_BITS = 28
"""Of the parameters `sigma` and `slope`. Their shift lies above."""
PARAMETER_BITS = {"cutoff": 36, "epsilon": 36, "sigma": 34, "shift": 36, "slope": 35}
COARSE_BITS = 12
"""A force factor that passes 36 bits drops this many, which its products get back."""

_WIDTH = 2 * LIMB_BITS

Parameter = Callable[[str], Timed]
"""Gives a word of this pair's parameters, in the cycle being described."""
Table = Callable[[Sequence[int], Timed], Timed]
"""Looks an entry up in a ROM."""


def pair_terms(
    s: Stages, precision: Precision, apart: Sequence[Timed], parameter: Parameter, table: Table
) -> dict[str, Any]:
    point = precision.position_fraction
    negative = [s.wire(each.now[-1], name="negative") for each in apart]
    sizes = [s.register(abs(each.now), name="size") for each in apart]
    s.advance()

    far = s.register(Cat(size.now[point:] for size in sizes).any())
    sizes = [s.wire(size.now[:point], name="size") for size in sizes]
    r2 = _squared_length(s, sizes)  # UQ2.38
    inside = s.register(~far.now & (r2.now[2:] < parameter("cutoff").now))
    significand, zeros = _normalized(s, s.wire(r2.now[:-2]))
    unresolved = s.wire(~significand.now[-1])
    cube, fourth = _inverse_powers(s, significand, table)

    sigma = parameter("sigma")
    unresolved = s.register(unresolved.now & sigma.now[SIGNIFICAND_BITS - 1])
    s6, past_64 = _shifted(s, *_scaled(s, sigma, cube, zeros, 3), headroom=10, bits=_WIDTH)  # UQ6.30
    too_close = s.register(unresolved.now | past_64.now)
    branches: list[Any] = s.side_by_side(
        lambda: _energy(s, s6, parameter),
        lambda: _forces(s, precision, s6, fourth, zeros, sizes, negative, parameter),
    )
    energy, (forces, too_strong) = branches
    too_close = s.wire(too_close.now | too_strong.now)
    return {"inside": inside, "too_close": too_close, "energy": energy, "forces": forces}


def _squared_length(s: Stages, sizes: Sequence[Timed]) -> Timed:
    """Leaves out the squares of the low 8 bits."""
    highs = [size.now[8:] for size in sizes]
    # Not every DSP block takes 18 unsigned bits twice, so adders take the lowest bit of one.
    halves = [s.register(high * high[1:], name="high") for high in highs]
    crossed = [
        s.register(high * size.now[:8], name="crossed") for high, size in zip(highs, sizes, strict=True)
    ]
    odd = s.total([s.wire(Mux(high[0], high, 0)) for high in highs], "odd")

    upper = s.register(halves[0].now + halves[1].now)
    lower = [s.register(crossed[0].now + crossed[1].now), s.register(crossed[2].now + odd.now.shift_left(7))]
    s.advance()

    high, low = s.register(upper.now + halves[2].now), s.register(lower[0].now + lower[1].now)
    s.advance()

    r2 = s.register(high.now.shift_left(3) + low.now[5:], 40)
    s.advance()
    return r2


def _normalized(s: Stages, value: Timed) -> tuple[Timed, Timed]:
    """Shift out up to 15 leading zeros, and count them."""
    zeros = s.constant(0, 0)
    for step in (8, 4, 2, 1):
        empty = s.wire(value.now[-step:] == 0)
        value = s.register(
            Mux(empty.now, value.now.shift_left(step), value.now), len(value), name="normalized"
        )
        zeros = s.register(Cat(empty.now, zeros.now), name="zeros")
        s.advance()
    return value, zeros


def _inverse_powers(s: Stages, significand: Timed, table: Table) -> list[Timed]:
    """The significand to the powers -3 and -4, as UQ0.28."""
    index = s.wire(significand.now[-1 - INDEX_BITS : -1])
    share = s.wire(significand.now[-1 - INDEX_BITS - LIMB_BITS : -1 - INDEX_BITS])
    columns = [column for power in (3, 4) for column in zip(*parabolas(power), strict=True)]
    widths = [max(column).bit_length() for column in columns]
    offsets = [sum(widths[:at]) for at in range(len(widths))]
    row = table([sum(map(int.__lshift__, entry, offsets)) for entry in zip(*columns, strict=True)], index)
    fields = [
        s.wire(row.now[at : at + width], name="field") for at, width in zip(offsets, widths, strict=True)
    ]

    def interpolated(value: Timed, slope: Timed, bend: Timed) -> Timed:
        easing = multiply(s, share, bend, deep=True)
        eased = s.register(slope.now - easing.now[LIMB_BITS:], LIMB_BITS)
        s.advance()

        fall = multiply(s, share, eased, deep=True)
        power = s.register(value.now.shift_left(3) - fall.now[LIMB_BITS - 3 :], SIGNIFICAND_BITS)
        s.advance()
        return power

    return s.side_by_side(lambda: interpolated(*fields[:3]), lambda: interpolated(*fields[3:]))


def _upper_half(s: Stages, a: Timed, b: Timed) -> Timed:
    """The product of two fractions of any width, as UQ0.36."""
    a, b = (s.wire(each.now.shift_left(_WIDTH - len(each)), name="aligned") for each in (a, b))
    return multiply_high(s, a, b, deep=True)


def _scaled(s: Stages, factor: Timed, power: Timed, zeros: Timed, exponent: int) -> tuple[Timed, Timed]:
    """A parameter times a power of r squared: a UQ0.30 significand, and how far to shift it right."""
    times = sum(zeros.now.shift_left(bit) for bit in range(3) if exponent >> bit & 1)
    distance = s.register(factor.now[SIGNIFICAND_BITS:] - times, signed(8))
    product = _upper_half(s, s.wire(factor.now[:SIGNIFICAND_BITS]), power)
    return s.wire(product.now[6:]), distance


def _shifted(s: Stages, value: Timed, distance: Timed, *, headroom: int, bits: int) -> tuple[Timed, Timed]:
    """``value << headroom >> distance``, rounded, and whether it passes `bits` or `distance` is negative."""
    wide = s.register(value.now.shift_left(headroom + 1) >> distance.now[3:7].shift_left(3), name="shifted")
    s.advance()

    wide = s.register(wide.now >> distance.now[:3], name="shifted")
    s.advance()

    wide = s.register((wide.now + 1)[1:], name="rounded")
    s.advance()
    return s.wire(wide.now[:bits]), s.wire(distance.now[-1] | wide.now[bits:].any())


def _energy(s: Stages, s6: Timed, parameter: Parameter) -> Timed:
    attraction = multiply_high(s, parameter("epsilon"), s6, deep=True)  # UQ6.30
    repulsion = multiply(s, attraction, s6, deep=True)
    energy = s.register(repulsion.now[30:] - attraction.now)
    s.advance()

    energy = s.register(energy.now - parameter("shift").now.as_signed())
    s.advance()
    return energy


def _forces(
    s: Stages,
    precision: Precision,
    s6: Timed,
    fourth: Timed,
    zeros: Timed,
    sizes: Sequence[Timed],
    negative: Sequence[Timed],
    parameter: Parameter,
) -> tuple[list[Timed], Timed]:
    """The force on the neighbour. Sizes and signs go apart, so that swapping the atoms negates it exactly."""
    excess = s.register(s6.now - 2**29)
    s.advance()

    attracts = s.wire(excess.now[-1])
    excess = s.register(abs(excess.now), _WIDTH)
    s.cycle -= 2
    strength, distance = _scaled(s, parameter("slope"), fourth, zeros, 4)
    product = _upper_half(s, strength, excess)
    factor, too_strong = _shifted(s, product, distance, headroom=17, bits=_WIDTH + COARSE_BITS)
    too_strong = s.register(too_strong.now)
    coarse = s.register(factor.now[_WIDTH:].any())
    s.advance()

    factor = s.register(Mux(coarse.now, factor.now[COARSE_BITS:], factor.now[:_WIDTH]))
    s.advance()

    products = s.side_by_side(*(lambda size=size: _upper_half(s, factor, size) for size in sizes))
    limit = precision.force_bits - 1
    too_strong = s.register(
        too_strong.now | coarse.now & Cat(each.now[limit - COARSE_BITS :] for each in products).any()
    )
    signs = [s.wire(each.now ^ attracts.now, name="sign") for each in negative]
    flipped = [
        s.register(
            Mux(coarse.now, each.now.shift_left(COARSE_BITS)[:limit], each.now) ^ sign.now.replicate(limit)
        )
        for each, sign in zip(products, signs, strict=True)
    ]
    s.advance()

    forces = [
        s.register(Cat(each.now, sign.now) + sign.now, signed(precision.force_bits), name="force")
        for each, sign in zip(flipped, signs, strict=True)
    ]
    s.advance()
    return forces, too_strong

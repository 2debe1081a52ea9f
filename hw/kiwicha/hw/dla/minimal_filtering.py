"""Winograd's minimal filtering F(2, 3): two neighbouring sums of three taps from four products.

With the values `d0` to `d3` and the taps `g0` to `g2`, the four steps of a *four* multiply

    p0 = (d0 - d2) g0                    2 y0 = 2 p0 + p2 + p3
    p1 = (d1 - d3) (-g2)                 2 y1 = 2 p1 - p2 + p3
    p2 = (d1 - d2) (g1 - g0 - g2)
    p3 = (d1 + d2) (g1 + g0 + g2)

The values are transformed once for all PEs. The taps are transformed in every lane of every PE, so their
order and signs are those that need the least logic there: two adders, and nothing to choose their operands.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data
from numpy.typing import ArrayLike, NDArray

from ..config import InputError
from ..pipeline import delay, named, register

TAPS, STEPS = 3, 4
LAG = 4
"""Cycles by which the transform of the values holds up a paired step. A plain step passes it by."""
VALUE_GROWTH, WEIGHT_GROWTH = 1, 2
"""Bits that the transforms add."""
MULTIPLIER_BITS = 18
STORED_ORDER = (0, 1, 2, 0)
"""Which of the three sets of `stored_taps` each step takes."""

PAIRING = data.StructLayout({"step": 2, "combines": 1, "subtracts": 1, "second": 1})
"""What a PE does with a paired step. It is all zeros for a plain one.

`step` counts within the four. `combines` marks steps 1 and 2, and `subtracts` step 2. `second` comes
when the first result has left, and makes the second the PE's result.
"""


def why_no_minimal_filtering(*, weight_bits: int, winograd: bool, pack_products: bool) -> str:
    """What forbids minimal filtering in such an array, or "" if nothing does."""
    if pack_products:
        return "minimal_filtering makes the factors too wide for pack_products; choose one"
    if winograd and (bits := weight_bits + WEIGHT_GROWTH + 1) > MULTIPLIER_BITS:
        return (
            f"minimal_filtering with winograd and weight_bits={weight_bits} makes factors of {bits} bits, "
            f"and a multiplier takes {MULTIPLIER_BITS}; leave one of the two out, or narrow the weights"
        )
    return ""


def stored_taps(taps: ArrayLike) -> NDArray[Any]:
    """`g0, g1, g2` along the first axis as `g0, ~g2, g1`. A complement fits where a negation may not."""
    array = np.asarray(taps)
    if array.dtype.kind != "i" or array.shape[:1] != (TAPS,):
        raise InputError(
            f"taps must be signed integers with a first axis of 3, not {array.dtype} of shape {array.shape}"
        )
    return np.stack([array[0], ~array[2], array[1]])


def _add(left: Any, right: Any, carry: Any) -> Any:
    """One adder with a carry in, which needs no more bits than one without."""
    return (left + right + carry)[:-1].as_signed()


class Fours:
    """Follows the paired steps of an array's input, which come in fours with no gap."""

    def __init__(self, m: Module, paired: Any) -> None:
        self._m = m
        self._began = began = [Signal(name="four_begins")]
        """Item n says that a four began n cycles ago."""
        for age in range(1, LAG + STEPS):
            began.append(register(m, began[-1], f"four_began_{age}", reset=True))
        m.d.comb += began[0].eq(paired & ~Cat(began[1:STEPS]).any())
        self.valid = self._at(range(LAG, LAG + STEPS), "paired")
        """A paired step has been through the transform."""
        self.last = began[LAG + STEPS - 1]
        """It is the last of its four."""

    def _at(self, ages: Sequence[int], name: str) -> Signal:
        """Whether a four began one of `ages` cycles ago, from a register."""
        return register(self._m, Cat(self._began[age - 1] for age in ages).any(), name, reset=True)

    def transform(self, values: Sequence[Any]) -> list[Signal]:
        """`d0 - d2`, `d1 - d3`, `d1 - d2` and `d1 + d2`, `LAG` cycles after `d0`, `d1`, `d2` and `d3`."""
        m, began, fresh = self._m, self._began, self._at((2, 3), "late_values_arrive")
        results = []
        for lane, value in enumerate(values):
            left, d2 = (
                Signal(value.shape(), name=f"{name}_{lane}", reset_less=True) for name in ("left", "d2")
            )
            early = delay(m, value, 2, f"early_{lane}")
            with m.If(fresh):
                m.d.sync += left.eq(early)
            with m.If(began[2]):
                m.d.sync += d2.eq(value)
            right = register(m, Mux(fresh, ~value, Mux(began[5], d2, ~d2)), f"right_{lane}")
            results.append(register(m, _add(left, right, ~began[6]), f"transformed_{lane}"))
        return results

    def pairing(self, second: Any) -> Any:
        """The `PAIRING` of the step that has been through the transform."""
        m, pairing = self._m, Signal(PAIRING)
        odd, late = self._at((LAG + 1, LAG + 3), "odd_step"), self._at((LAG + 2, LAG + 3), "late_step")
        m.d.comb += [
            pairing.step.eq(Cat(odd, late)),
            pairing.combines.eq(self._at((LAG + 1, LAG + 2), "combines")),
            pairing.subtracts.eq(self._began[LAG + 2]),
            pairing.second.eq(second),
        ]
        return pairing


def transform_weights(m: Module, weights: Sequence[Any], pairing: Any) -> list[Signal]:
    """`g0`, `-g2`, `g1 - g0 - g2` and `g1 + g0 + g2`, a cycle after `g0`, `~g2`, `g1` and `g0`.

    A plain step's weights pass unchanged.
    """
    results = []
    for lane, weight in enumerate(weights):
        # 0 at the first two steps, then `~g2 - g0`, then `g1 + g2`.
        two_taps = Signal(signed(len(weight) + 1), name=f"two_taps_{lane}", reset_less=True)
        result = Signal(signed(len(weight) + WEIGHT_GROWTH), name=f"weight_{lane}", reset_less=True)
        m.d.sync += two_taps.eq(Mux(pairing.combines, weight - result, 0))
        m.d.sync += result.eq(_add(weight, two_taps, pairing.combines))
        results.append(result)
    return results


def doubled_terms(m: Module, step_sum: Any, pairing: Any) -> tuple[Signal, Signal]:
    """What a step adds to `2 y0` and to `2 y1`, a cycle later. What `subtracts` is one short."""
    once = named(m, step_sum, "step_sum")
    twice, (odd, late) = once.shift_left(1), pairing.step
    first = Mux(late, once, Mux(odd, 0, twice))
    second = Mux(late, Mux(odd, once, ~once), Mux(odd, twice, 0))
    return register(m, first, "first_term"), register(m, second, "second_term")


def accumulate_second(m: Module, term: Any, control: Any, pairing: Any, bits: int) -> Signal:
    """`2 y1` so far. A window's first step adds nothing to it, and so has time to clear it."""
    total = Signal(signed(bits), name="second_accumulator", reset_less=True)
    m.d.sync += total.eq(Mux(control.first, 0, _add(total, term, pairing.subtracts)))
    return total


def hold_second(m: Module, total: Any, control: Any) -> Signal:
    """The second sum of the latest window, while the first leaves."""
    held = Signal(total.shape(), name="second_sum", reset_less=True)
    with m.If(control.replaces):
        m.d.sync += held.eq(total)
    return held

"""One neuron's path: dot product, accumulator, shift and clip."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..arith.packed import packed_products
from ..pipeline import Stages, adder_tree, tree_latency
from ..pipeline.staged import Staged
from .activation import PLAIN_CODE, TANH_CODE
from .layout import CODE_BITS, LIMITS, NEURON, VALUE_BITS, WORD_BITS
from .sizes import ActorSizes


def dot_latency(fan_in: int) -> int:
    """The products, and the levels of their adder tree."""
    return 1 + tree_latency(fan_in)


class DotProduct(wiring.Component):
    """`total = sum(weights * activations)`, exact, after `dot_latency` cycles. Never stalls.

    An activation of 8 bits counts as the top byte of a value.
    """

    weights: Signal
    activations: Signal
    total: Signal

    def __init__(self, config: ActorSizes) -> None:
        self._config = config
        super().__init__(
            {
                "weights": In(config.fan_in * config.weight_bits),
                "activations": In(config.fan_in * config.activation_bits),
                "total": Out(signed(config.accumulator_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        products = []
        for n in range(config.fan_in):
            weight = self.weights.word_select(n, config.weight_bits).as_signed()
            activation = self.activations.word_select(n, config.activation_bits).as_signed()
            product = Signal(signed(len(weight) + len(activation)), name=f"product{n}", reset_less=True)
            m.d.sync += product.eq(weight * activation)
            products.append(product)
        m.d.comb += self.total.eq(adder_tree(m, products).shift_left(VALUE_BITS - config.activation_bits))
        return m


class PackedDotProducts(wiring.Component):
    """Two `lanes`, each with the ports and timing of a `DotProduct`, on half the multipliers.

    Both use the first one's activations.
    """

    lanes: Any

    def __init__(self, config: ActorSizes) -> None:
        self._config = config
        ports = {
            "weights": In(config.fan_in * 8),
            "activations": In(config.fan_in * 8),
            "total": Out(signed(config.accumulator_bits)),
        }
        super().__init__({"lanes": Out(wiring.Signature(ports)).array(2)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        words = self.lanes[0].activations, self.lanes[0].weights, self.lanes[1].weights
        pairs = [
            packed_products(m, *(word.word_select(n, 8).as_signed() for word in words))
            for n in range(self._config.fan_in)
        ]
        for lane, products in zip(self.lanes, zip(*pairs, strict=True), strict=True):
            m.d.comb += lane.total.eq(adder_tree(m, products).shift_left(VALUE_BITS - 8))
        return m


class Lane(Staged):
    """`o = clip((bias + sum of terms) >> shift, low, high)`, `latency` cycles after the last term.

    A term is `total`, or `observation` with `observe`. `first` marks a neuron's first term. `neuron` and
    `tanh` come with the terms, and `limits` `cycles["limits"]` after the last. `code` is that of the neuron's
    activation, and leaves with `o`. Never stalls.
    """

    first: Signal
    observe: Signal
    tanh: Signal
    total: Signal
    observation: Signal
    neuron: data.View
    limits: data.View
    o: Signal
    code: Signal
    saturated: Signal

    def __init__(self, *, accumulator_bits: int) -> None:
        super().__init__(
            {
                "first": In(1),
                "observe": In(1),
                "tanh": In(1),
                "total": In(signed(accumulator_bits)),
                "observation": In(signed(WORD_BITS)),
                "neuron": In(NEURON),
                "limits": In(LIMITS),
                "o": Out(signed(VALUE_BITS)),
                "code": Out(CODE_BITS),
                "saturated": Out(1),
            }
        )

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        neuron, limits = self.neuron, self.limits
        coarse_shift = s.wire(neuron.shift[2:], name="coarse_shift")
        fine_shift = s.wire(neuron.shift[:2], name="fine_shift")
        counted = s.wire(Cat(neuron.count_low, neuron.count_high), name="counted")
        code = s.wire(
            Mux(neuron.own_curve, neuron.curve, Mux(self.tanh, TANH_CODE, PLAIN_CODE)), name="curve"
        )

        # A bias and a sum each fill at most half the accumulator's range, so it cannot overflow.
        accumulator = Signal.like(self.total, name="accumulator", reset_less=True)
        bias = neuron.bias[: len(accumulator) - 1].as_signed()
        term = Mux(self.observe, self.observation, self.total)
        m.d.sync += accumulator.eq(Mux(self.first, bias, accumulator) + term)
        s.advance()

        coarse = s.register(accumulator >> Cat(0, 0, coarse_shift.now), name="coarse")
        s.advance()

        # What does not fit 17 bits becomes an 18-bit value of its sign that lies past any limit.
        fine = s.wire(coarse.now >> fine_shift.now, name="fine").now
        sign, top = coarse.now[-1], coarse.now[VALUE_BITS + 3 :]
        beyond = Mux(sign, ~top.all(), top.any()) | (fine[VALUE_BITS : VALUE_BITS + 3] != sign.replicate(3))
        shifted = s.register(Cat(fine[:VALUE_BITS], sign ^ beyond, sign).as_signed(), name="shifted")
        s.advance()

        limited = s.cycle
        below = s.wire((shifted.now - limits.low)[-1], name="below").now
        above = s.wire((limits.high - shifted.now)[-1], name="above").now
        within = Mux(below, limits.low, Mux(above, limits.high, shifted.now))
        value = s.register(within, self.o.shape(), name="value")
        saturated = s.register((Cat(below, above) & counted.now).any(), name="clipped")
        s.advance()

        m.d.comb += [self.o.eq(value.now), self.code.eq(code.now), self.saturated.eq(saturated.now)]
        return {"limits": limited, "o": s.cycle}

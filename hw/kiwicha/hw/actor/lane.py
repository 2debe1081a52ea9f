"""One neuron's path: dot product, accumulator, shift and clip."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..arith.packed import packed_products
from ..pipeline import adder_tree, delay, register
from .config import ActorConfig
from .layout import LIMITS, NEURON, VALUE_BITS, WORD_BITS


class DotProduct(wiring.Component):
    """`total = sum(weights * activations)`, exact, after `1 + log2(fan_in)` cycles. Never stalls.

    An activation of 8 bits counts as the top byte of a value.
    """

    weights: Signal
    activations: Signal
    total: Signal

    def __init__(self, config: ActorConfig) -> None:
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

    def __init__(self, config: ActorConfig) -> None:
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


class Lane(wiring.Component):
    """`value = clip((bias + sum of terms) >> shift, low, high)`, four cycles after the last term.

    A term is `total`, or `observation` with `observe`. `first` marks a neuron's first term.
    `neuron` comes with the terms, and `limits` three cycles after the last. Never stalls.
    """

    first: Signal
    observe: Signal
    total: Signal
    observation: Signal
    neuron: data.View
    limits: data.View
    value: Signal
    saturated: Signal

    def __init__(self, config: ActorConfig) -> None:
        super().__init__(
            {
                "first": In(1),
                "observe": In(1),
                "total": In(signed(config.accumulator_bits)),
                "observation": In(signed(WORD_BITS)),
                "neuron": In(NEURON),
                "limits": In(LIMITS),
                "value": Out(signed(VALUE_BITS)),
                "saturated": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        neuron, limits = self.neuron, self.limits

        # A bias and a sum each fill at most half the accumulator's range, so it cannot overflow.
        accumulator = Signal.like(self.total, reset_less=True)
        bias = neuron.bias[: len(accumulator) - 1].as_signed()
        term = Mux(self.observe, self.observation, self.total)
        m.d.sync += accumulator.eq(Mux(self.first, bias, accumulator) + term)

        coarse = Signal.like(accumulator, reset_less=True)
        m.d.sync += coarse.eq(accumulator >> Cat(0, 0, register(m, neuron.shift[2:])))

        # What does not fit 17 bits becomes an 18-bit value of its sign that lies past any limit.
        fine = Signal.like(accumulator)
        m.d.comb += fine.eq(coarse >> delay(m, neuron.shift[:2], 2))
        sign = coarse[-1]
        beyond = Mux(sign, ~coarse[VALUE_BITS + 3 :].all(), coarse[VALUE_BITS + 3 :].any())
        beyond |= fine[VALUE_BITS : VALUE_BITS + 3] != sign.replicate(3)
        shifted = Signal(signed(VALUE_BITS + 2), reset_less=True)
        m.d.sync += shifted.eq(Cat(fine[:VALUE_BITS], sign ^ beyond, sign))

        value = Signal.like(self.value, reset_less=True)
        saturated = Signal(reset_less=True)
        below, above = Signal(), Signal()
        m.d.comb += [below.eq((shifted - limits.low)[-1]), above.eq((limits.high - shifted)[-1])]
        m.d.sync += value.eq(Mux(below, limits.low, Mux(above, limits.high, shifted)))
        m.d.sync += saturated.eq(
            (Cat(below, above) & delay(m, Cat(neuron.count_low, neuron.count_high), 3)).any()
        )
        m.d.comb += [self.value.eq(value), self.saturated.eq(saturated)]
        return m

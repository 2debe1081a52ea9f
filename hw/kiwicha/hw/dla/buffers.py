"""The on-chip buffers. Each is a ring that memory words fill in order, through the stream `fill`.

The program keeps a word from being read while it is written. Every RAM has a register of its own on
each side, because its output takes most of a cycle.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import READ_LATENCY, delay, flow, ram, register
from .config import VALUE_BITS, DlaConfig


def ring(m: Module, valid: Any, word: Any, *, banks: int, depth: int) -> list[tuple[Any, Any, Any]]:
    """Deal words to `banks` in turn. Gives each bank's (enable, address, data) for `ram`."""
    pointer = Signal(range(banks * depth))
    bank, writes = pointer[: banks.bit_length() - 1], []
    with m.If(valid):
        m.d.sync += pointer.eq(pointer + 1)
    # The banks lie all over the chip, so each quarter of them has its own copy of address and data.
    together = max(banks // 4, 1)
    for first in range(0, banks, together):
        held, row = Signal(len(word), reset_less=True), Signal(range(depth), reset_less=True)
        with m.If(bank >> together.bit_length() - 1 == first // together):
            m.d.sync += [held.eq(word), row.eq(pointer[len(bank) :])]
        writes += [
            (register(m, valid & (bank == at), "write"), row, held) for at in range(first, first + together)
        ]
    return writes


class StreamBuffer(wiring.Component):
    """Activations. Reads `vector_size` consecutive values from any `address`, with zeros outside `mask`.

    Value n lives in bank `n % vector_size`, so a read takes one value from each bank and rotates them.
    """

    fill: stream.Interface
    address: Signal
    mask: Signal
    vector: Any

    def __init__(self, config: DlaConfig) -> None:
        self._config = config
        self._lane_bits = config.vector_size.bit_length() - 1
        self.latency = 2 + READ_LATENCY + (self._lane_bits + 1) // 2
        vector = data.ArrayLayout(signed(config.activation_bits), config.vector_size)
        members = {"address": In(range(config.stream_values)), "mask": In(config.vector_size)}
        super().__init__({"fill": In(flow(config.data_bits)), **members, "vector": Out(vector)})

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self._config
        size, depth = config.vector_size, config.stream_values // config.vector_size
        writes = ring(m, self.fill.valid, self.fill.payload, banks=size // config.lanes, depth=depth)

        first, row = self.address[: self._lane_bits], self.address[self._lane_bits :]
        this_row, next_row = register(m, row, "row"), register(m, (row + 1)[:-1], "next_row")
        wrapped = register(m, ((1 << first) - 1)[:size], "wrapped")
        values = []
        for bank in range(size):
            enable, address, word = writes[bank // config.lanes]
            value = word.word_select(bank % config.lanes, VALUE_BITS)[: config.activation_bits]
            read = register(m, Mux(wrapped[bank], next_row, this_row), "read")
            values.append(ram(m, depth, write=(enable, address, value), read=read, name=f"bank_{bank}"))

        turn = delay(m, first, 2 + READ_LATENCY, "turn")
        mask = delay(m, self.mask, self.latency - 1, "mask")
        for low in range(0, self._lane_bits, 2):
            for bit in range(low, min(low + 2, self._lane_bits)):
                turned = [Signal(config.activation_bits, name="turned") for _ in values]
                for lane, value in enumerate(turned):
                    m.d.comb += value.eq(Mux(turn[bit], values[(lane + (1 << bit)) % size], values[lane]))
                values = turned
            if low + 2 >= self._lane_bits:
                values = [Mux(mask[lane], value, 0) for lane, value in enumerate(values)]
            values, turn = [register(m, value, "rotated") for value in values], register(m, turn, "turn")
        m.d.comb += self.vector.eq(Cat(values))
        return m


class FilterBuffers(wiring.Component):
    """One weight for each multiplier at each `address`, PE by PE.

    The weights of the PEs of stage n come n cycles after `latency`, as the vector reaches them.
    The compiler loads one part of the ring while the PE array reads another.
    """

    latency = READ_LATENCY + 1
    fill: stream.Interface
    address: Signal
    weights: Signal

    def __init__(self, config: DlaConfig) -> None:
        self._config = config
        members = {"fill": In(flow(config.data_bits)), "address": In(range(config.filter_vectors))}
        super().__init__(members | {"weights": Out(config.multipliers * config.weight_bits)})

    def elaborate(self, platform: Any) -> Module:
        m, depth = Module(), self._config.filter_vectors
        writes = ring(m, self.fill.valid, self.fill.payload, banks=self._config.filter_words, depth=depth)
        read, words = self.address, []
        for at, write in enumerate(writes):
            if at % (len(writes) // self._config.pe_stages) == 0:
                read = register(m, read, "read")
            words.append(ram(m, depth, write=write, read=read, name=f"bank_{at}"))
        m.d.comb += self.weights.eq(Cat(words))
        return m

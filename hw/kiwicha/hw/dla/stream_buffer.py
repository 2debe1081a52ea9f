"""The stream buffer: activations, read as vectors from any alignment."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..parameters import powers_of_two, require_among, require_whole
from ..pipeline import READ_LATENCY, Stages, flow, named, ram, register
from .banks import WRITE_CYCLES, deal, fill_flow
from .xbar.widths import VALUE_BITS

_ADDRESS_CYCLES = 2
"""One to find the two rows that a vector spans, and one for each bank to choose between them."""
_TURNS_A_CYCLE = 2
"""Two levels of the rotation make a choice among four, which is as much as a fast cycle holds."""


class StreamBuffer(wiring.Component):
    """Holds `values` activations of `bits` bits, and reads `vector_size` consecutive ones a cycle.

    `fill` writes a `word` of `lanes` values at an `address` in words, in any order. Each value has 16
    bits of the word, the first the lowest, of which the buffer keeps the low `bits`.

    `i` asks for the vector that starts at an `address` in values. It may have any alignment, and wraps
    round the end. `o` gives the `vector` `latency` cycles later, with zeros where `mask` had a zero bit,
    and with the caller's `meta`. Nothing stalls.

    `i` may ask for a word from `write_latency` cycles after its `fill`, and `fill` may replace it from
    the cycle after `i` last asked. In the cycle between, the word's values are undefined.

    Value n lives in bank `n % vector_size`, so a read takes one value from each bank and rotates them.
    """

    write_latency = WRITE_CYCLES - _ADDRESS_CYCLES
    latency: int
    fill: stream.Interface
    i: stream.Interface
    o: stream.Interface

    def __init__(
        self,
        *,
        vector_size: int = 16,
        values: int = 16384,
        bits: int = 16,
        lanes: int = 4,
        meta: ShapeLike = 0,
    ) -> None:
        require_among("vector_size", vector_size, powers_of_two(2, 256))
        require_among("values", values, powers_of_two(2 * vector_size, 1 << 24))
        require_whole("bits", bits, 2, VALUE_BITS)
        require_among("lanes", lanes, powers_of_two(1, vector_size))
        self.vector_size, self.values, self.bits, self.lanes = vector_size, values, bits, lanes

        turn_bits = range(vector_size.bit_length() - 1)
        self._turns = [turn_bits[low : low + _TURNS_A_CYCLE] for low in turn_bits[::_TURNS_A_CYCLE]]
        self.latency = _ADDRESS_CYCLES + READ_LATENCY + len(self._turns)
        request = {"address": range(values), "mask": vector_size, "meta": meta}
        answer = {"vector": data.ArrayLayout(signed(bits), vector_size), "meta": meta}
        super().__init__(
            {
                "fill": In(fill_flow(words=values // lanes, word_bits=lanes * VALUE_BITS)),
                "i": In(flow(data.StructLayout(request))),
                "o": Out(flow(data.StructLayout(answer))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, s, request = Module(), Stages(), self.i.payload
        bank_bits = self.vector_size.bit_length() - 1
        first_bank, row = request.address[:bank_bits], request.address[bank_bits:]
        turn, mask = s.wire(first_bank, name="turn"), s.wire(request.mask, name="mask")
        meta, valid = s.wire(request.meta, name="meta"), s.wire(self.i.valid, name="valid", reset=True)
        values = self._read_banks(m, first_bank, row)
        s.advance(_ADDRESS_CYCLES + READ_LATENCY)

        for level, bits in enumerate(self._turns):
            for bit in bits:
                values = self._rotate(m, values, turn.now[bit], 1 << bit)
            if bits is self._turns[-1]:
                values = [Mux(mask.now[lane], value, 0) for lane, value in enumerate(values)]
            values = [register(m, value, f"level_{level}_lane_{lane}") for lane, value in enumerate(values)]
            s.advance()

        m.d.comb += [self.o.p.vector.eq(Cat(values)), self.o.p.meta.eq(meta.now), self.o.valid.eq(valid.now)]
        return s.module(m)

    def _read_banks(self, m: Module, first_bank: Any, row: Any) -> list[Signal]:
        """Each bank's value. The banks before `first_bank` hold the end of the vector, in the next row."""
        writes = deal(m, self.fill, banks=self.vector_size // self.lanes)
        this_row, next_row = register(m, row, "this_row"), register(m, (row + 1)[:-1], "next_row")
        wrapped = register(m, ((1 << first_bank) - 1)[: self.vector_size], "wrapped")
        values, depth = [], self.values // self.vector_size
        for bank in range(self.vector_size):
            enable, written_row, word = writes[bank // self.lanes]
            write = enable, written_row, word.word_select(bank % self.lanes, VALUE_BITS)[: self.bits]
            read = register(m, Mux(wrapped[bank], next_row, this_row), f"bank_{bank}_row")
            values.append(ram(m, depth, write=write, read=read, name=f"bank_{bank}"))
        return values

    @staticmethod
    def _rotate(m: Module, values: list[Any], wanted: Any, places: int) -> list[Signal]:
        pairs = zip(values[places:] + values[:places], values, strict=True)
        return [named(m, Mux(wanted, *pair), f"by_{places}_lane_{lane}") for lane, pair in enumerate(pairs)]

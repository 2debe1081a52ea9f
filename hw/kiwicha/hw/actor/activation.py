"""A neuron's activation by linear interpolation: the tanh, or a table that loads with the policy."""

from functools import cache

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, memory, stream
from amaranth.lib.wiring import In, Out
from numpy.typing import NDArray

from ..pipeline import READ_LATENCY, Stages, flow
from ..pipeline.staged import Staged
from .layout import CODE_BITS, SEGMENT, VALUE_BITS

INPUT_FRACTION = 12
OUTPUT_FRACTION = 15
SEGMENT_BITS = 6  # the input's low bits, which interpolate
GUARD_BITS = 4

# Half of a table's segments span all inputs. The others span only those of `INNER_BITS`, where curves bend.
TABLE_SEGMENTS = 256
INNER_BITS = 13
PLAIN_CODE, TANH_CODE, FIRST_TABLE = range(3)

TABLE_WRITE = data.StructLayout(
    {"segment": SEGMENT, "index": range(TABLE_SEGMENTS), "bank": 1, "code": CODE_BITS}
)
_ROW = data.StructLayout({"first": signed(VALUE_BITS + GUARD_BITS), "rise": signed(VALUE_BITS)})
_ZONE_BITS = (TABLE_SEGMENTS // 2 - 1).bit_length()


@cache
def tanh_table() -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each segment's first value and rise, indexed by the input's top bits read as unsigned."""
    count = 1 << (16 - SEGMENT_BITS)
    width = 2.0 ** (SEGMENT_BITS - INPUT_FRACTION)
    left = np.roll(np.arange(-count // 2, count // 2), count // 2) * width
    ends = np.tanh([left, left + width])
    # Moving each chord halfway to the curve halves the worst error.
    ends += (np.tanh(left + width / 2) - ends.mean(axis=0)) / 2
    one = 1 << (OUTPUT_FRACTION + GUARD_BITS)
    first, last = np.minimum(np.rint(ends * one).astype(np.int64) + (1 << (GUARD_BITS - 1)), one - 1)
    return first, last - first


class Activation(Staged):
    """`o = curve(i)`, where `code` picks the curve: none, the tanh, or one of the `tables` of `bank`.

    The tanh takes Q3.12 to Q0.15, within one step. `write` loads a segment of a table that is not being read.
    Takes one value a cycle and never stalls. Uses one multiplier, and 1,024 rows of 36 bits with 512 more for
    each table.
    """

    i: Signal
    code: Signal
    bank: Signal
    write: stream.Interface
    o: Signal

    def __init__(self, *, tables: int) -> None:
        self._tables = tables
        inputs = {"i": In(signed(VALUE_BITS)), "code": In(range(FIRST_TABLE + tables)), "bank": In(1)}
        super().__init__(inputs | {"write": In(flow(TABLE_WRITE)), "o": Out(signed(VALUE_BITS))})

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        value, plain = s.wire(self.i, name="value"), s.wire(self.code == PLAIN_CODE, name="plain")
        tabled = s.wire(self.code >= FIRST_TABLE, name="tabled")
        top = self.i[INNER_BITS - 1 :]
        inner = s.wire(top.all() | ~top.any(), name="inner")

        # The tanh takes the room of the first two codes, and each table has its two banks at its own code.
        index = Mux(inner.now, self.i[INNER_BITS - _ZONE_BITS : INNER_BITS], self.i[-_ZONE_BITS:])
        row = Mux(tabled.now, Cat(index, inner.now, self.bank, self.code), self.i[SEGMENT_BITS:])
        segment = self._read(m, row)
        s.advance(READ_LATENCY - 1)

        # Each kind of segment has its own width, and a table's rise has no guard bits.
        bits = SEGMENT_BITS + GUARD_BITS
        fine, coarse = (
            value.now[:low] << bits - low for low in (INNER_BITS - _ZONE_BITS, VALUE_BITS - _ZONE_BITS)
        )
        within = Mux(tabled.now, Mux(inner.now, fine, coarse), value.now[:SEGMENT_BITS])
        fraction = s.register(Mux(plain.now, 0, within), bits, name="fraction")
        s.advance()

        first = s.register(
            Mux(plain.now, value.now << GUARD_BITS, segment.first), _ROW["first"].shape, name="first"
        )
        rise = s.register((segment.rise * fraction.now).shift_right(SEGMENT_BITS), name="rise")
        s.advance()

        result = s.register((first.now + rise.now) >> GUARD_BITS, signed(VALUE_BITS), name="result")
        s.advance()
        m.d.comb += self.o.eq(result.now)
        return {"o": s.cycle}

    def _read(self, m: Module, row: Value) -> data.View:
        """The segment at `row`, `READ_LATENCY` cycles later. One memory holds all: no choice follows it."""
        firsts, rises = tanh_table()
        tanh = (firsts % (1 << _ROW["first"].width) | rises << _ROW["rise"].offset).tolist()
        depth = len(tanh) + 2 * TABLE_SEGMENTS * self._tables
        m.submodules.rows = rows = memory.Memory(
            shape=_ROW.size, depth=depth, init=tanh, attrs={"no_rw_check": "1"}
        )
        if self._tables:
            port, item = rows.write_port(), self.write.payload
            half = Const(1 << GUARD_BITS - 1, GUARD_BITS)  # which rounds the result
            m.d.comb += [port.en.eq(self.write.valid), port.data.eq(Cat(half, item.segment))]
            m.d.comb += port.addr.eq(Cat(item.index, item.bank, item.code))
        read, segment = rows.read_port(), Signal(_ROW, reset_less=True)
        m.d.comb += read.addr.eq(row)
        m.d.sync += segment.eq(read.data)
        return segment

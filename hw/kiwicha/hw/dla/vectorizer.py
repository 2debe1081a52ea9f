"""The vectorizer: turns a compute instruction into one stream-buffer and filter read a cycle."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..pipeline import delay, named, register
from .isa import LOOPS, ROW_BITS, Isa
from .loops import Loops


class Vectorizer(wiring.Component):
    """Walk the windows of a tile: channel vector, kernel width, height and depth, then pool position,
    group of output channels, and output position.

    Each step gives the `address` of `vector_size` consecutive values, a `mask` of those that are no
    padding, and the address of their weights. `flush_accumulator` marks a window's last step.

    `start` begins the walk in `i`, if `idle`. Each stage copies the fields that it needs as the first
    step reaches it, so `i` must stand until `taken`, and only three cycles separate two walks. No step
    is made in the cycle after `hold`. Steps appear `latency` cycles after `stepping`.
    """

    latency = 7
    i: Any
    start: Signal
    hold: Signal
    idle: Signal
    taken: Signal
    stepping: Signal
    o: stream.Interface

    def __init__(self, isa: Isa) -> None:
        self._isa = isa
        step = {"address": isa.stream_bits, "mask": isa.config.vector_size, "filter": isa.filter_bits}
        layout = data.StructLayout(step | {"flush_accumulator": 1, "tag": isa.tag})
        members = {"i": In(isa.walk), "start": In(1), "hold": In(1)}
        members |= {name: Out(1) for name in ("idle", "taken", "stepping")}
        super().__init__(members | {"o": Out(stream.Signature(layout, always_ready=True))})

    def elaborate(self, platform: Any) -> Module:
        m, isa, out = Module(), self._isa, self.o.payload

        # `walk[n]` is the instruction as seen by steps that were made n cycles ago. Synthesis keeps
        # only the fields that are read.
        walk, copy = [], register(m, self.start, "copy", reset=True)
        prepared = register(m, copy, "prepared", reset=True)
        for age in range(6):
            walk.append(Signal(isa.walk, name=f"walk_{age}", reset_less=True))
            with m.If(copy):
                m.d.sync += walk[age].eq(self.i)
            copy = register(m, copy, "copy", reset=True)
        m.d.comb += self.taken.eq(copy)

        running = Signal()
        counts = {name: walk[0].count[name] for name in LOOPS}
        loops = Loops(m, counts, running=running, step=self.stepping)
        flush_accumulator = named(m, loops.ending["depth"], "flush_accumulator")
        self._pace(m, walk[0], prepared, running, flush_accumulator, loops)

        outside = self._addresses(m, walk, loops)
        m.d.comb += out.filter.eq(delay(m, self._filter(m, walk[0], loops), self.latency - 1))
        m.d.comb += out.tag.eq(delay(m, self._tag(m, walk[0], loops), self.latency - 2))
        m.d.comb += out.tag.padding.eq(outside)
        m.d.comb += out.flush_accumulator.eq(delay(m, flush_accumulator, self.latency))
        m.d.comb += self.o.valid.eq(delay(m, self.stepping, self.latency, reset=True))
        return m

    def _pace(
        self, m: Module, walk: Any, prepared: Signal, running: Signal, flush: Any, loops: Loops
    ) -> None:
        words = self._isa.config.window_words
        ending, pause, busy = (
            named(m, self.stepping & loops.final, "ending"),
            Signal(range(words)),
            Signal(),
        )
        m.d.comb += self.idle.eq(~busy)
        m.d.sync += [busy.eq(self.start | busy & ~ending), running.eq(prepared | running & ~ending)]
        go = (prepared | running) & ~self.hold
        with m.If(self.stepping & flush):
            # The next walk's first window may be short, whatever this one's were.
            m.d.sync += pause.eq(Mux(loops.final, words - 1, walk.pause))
            m.d.sync += self.stepping.eq(go & ~loops.final & (walk.pause == 0))
        with m.Else():
            m.d.sync += [pause.eq(Mux(pause == 0, 0, pause - 1)), self.stepping.eq(go & (pause <= 1))]

    def _addresses(self, m: Module, walk: list[Any], loops: Loops) -> Signal:
        """Drive `address` and `mask`. Returns whether the step is wholly a pool's padding."""
        isa, size, step = self._isa, self._isa.config.vector_size, walk[0].step

        def coordinate(axis: str, kernel: str, bits: int) -> list[Signal]:
            inner = (
                loops.offset(kernel, step[kernel], bits),
                loops.offset(f"pool_{axis}", step[f"pool_{axis}"], bits),
            )
            outer = loops.offset(axis, step[axis], bits, walk[0].origin[axis])
            if axis == "x":
                outer += loops.offset("channel", size, bits)
            return [register(m, part[:bits], axis) for part in (inner[0] + inner[1], outer)]

        # Age 2: the coordinates. A negative one wraps to a large one, and so fails its limit too.
        axes = (("x", "width", isa.column_bits), ("y", "height", ROW_BITS), ("z", "depth", ROW_BITS))
        parts = {axis: coordinate(axis, kernel, bits) for axis, kernel, bits in axes}
        x, y, z = (register(m, (a + b)[: len(a)], axis) for axis, (a, b) in parts.items())

        # Ages 3 to 7: the address, with a register on each side of the two multipliers.
        bits = isa.stream_bits
        row = register(m, (register(m, y) * walk[3].row_pitch)[:bits], "row")
        plane = register(m, (register(m, z) * walk[3].plane_pitch)[:bits], "plane")
        column = delay(m, register(m, (x + walk[2].stream_base)[:bits], "column"), 3)
        start = register(m, (register(m, row) + register(m, plane))[:bits], "start")
        m.d.comb += self.o.p.address.eq(register(m, (start + column)[:bits], "address"))

        # Ages 3 to 7: lane n is inside if -x <= n < limit - x.
        inside = delay(m, register(m, (y < walk[2].limit.y) & (z < walk[2].limit.z), "inside"), 1)
        begin, end = (
            register(m, _clamp(register(m, edge - x.as_signed(), "edge"), size), "lane")
            for edge in (0, walk[2].limit.x)
        )
        lanes = Cat(inside & _at_most(begin, lane) & ~_at_most(end, lane) for lane in range(size))
        mask = register(m, lanes, "mask")
        m.d.comb += self.o.p.mask.eq(delay(m, mask, 2))
        return delay(m, ~mask[0] & walk[5].pool_padding, 2, "outside")

    def _filter(self, m: Module, walk: Any, loops: Loops) -> Signal:
        bits = self._isa.filter_bits
        tap = Signal(bits)
        with m.If(self.stepping):
            m.d.sync += tap.eq(Mux(loops.ending["depth"], 0, tap + 1))
        group = loops.offset("group", walk.window_vectors, bits, walk.filter_base)
        return register(m, (group + tap)[:bits], "filter")

    def _tag(self, m: Module, now: Any, loops: Loops) -> Any:
        isa, config = self._isa, self._isa.config
        pool_first = Signal(init=1)
        with m.If(self.stepping & loops.ending["depth"]):
            m.d.sync += pool_first.eq(loops.ending["pool_z"])
        tag = Signal(isa.tag, reset_less=True)
        m.d.sync += [
            tag.norm.eq(loops.offset("group", config.window_words, isa.norm_bits, now.norm_base)),
            tag.suspend.eq(now.suspend),
            tag.resume.eq(now.resume),
            tag.end.eq(loops.final),
            tag.pool_first.eq(pool_first & ~now.resume_pool),
            tag.pool_last.eq(loops.ending["pool_z"] & ~now.suspend_pool),
            tag.words.eq(Mux(loops.last["group"], now.last_words, config.window_words)),
        ]
        values = register(m, loops.offset("group", -config.pes, isa.group_bits + 1, now.last_values))
        tagged = register(m, tag, "tag")
        last_x = register(m, loops.last["x"])
        m.d.sync += tagged.values.eq(Mux(last_x, _clamp(values.as_signed(), config.pes), config.pes))
        return tagged


def _clamp(value: Any, most: int) -> Any:
    """The signed `value`, held between 0 and the power of two `most`."""
    bits = most.bit_length() - 1
    return Mux(value[-1], 0, Mux(value[bits:-1].any(), most, value[:bits]))[: bits + 1]


def _at_most(value: Signal, bound: int) -> Any:
    """`value <= bound` as a look-up, which synthesis would otherwise give a carry chain."""
    return Const((2 << bound) - 1, 1 << len(value)).bit_select(value, 1)

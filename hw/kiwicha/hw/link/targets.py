"""What the bridge reaches besides memory and steps: a core's streams, and the board itself."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.bundle import Bundle
from ..core import Core
from ..pipeline import Queue
from .port import BytePort
from .protocol import BOARD_STATE

RESET_CYCLES = 16
_OUTPUT_QUEUE_BYTES = 2048


class BoardControl(wiring.Component):
    """Reads as the cycle count, `irq`, `wiping` and `failure`, all as they were at the first byte.

    Any write, or `wiping`, raises `drop_steps` a cycle later. A write with bit 0, `trip` or `wiping` raises
    `reset`, which falls `RESET_CYCLES` cycles after them.
    """

    port: Bundle
    irq: Signal
    trip: Signal
    wiping: Signal
    failure: Signal
    drop_steps: Signal
    reset: Signal

    def __init__(self) -> None:
        members = {"port": In(BytePort), "irq": In(1), "trip": In(1), "wiping": In(1), "failure": In(2)}
        super().__init__(members | {"drop_steps": Out(1), "reset": Out(1, init=1)})

    def elaborate(self, platform: Any) -> Module:
        m, port = Module(), self.port
        cycle, state = Signal(64), Signal(BOARD_STATE, reset_less=True)
        m.d.sync += cycle.eq(cycle + 1)
        with m.If(~port.valid & (port.index == 0)):
            m.d.sync += [state.cycle.eq(cycle), state.irq.eq(self.irq), state.wiping.eq(self.wiping)]
            m.d.sync += state.failure.eq(self.failure)
        m.d.comb += [port.read_data.eq(state.as_value().word_select(port.index[:4], 8)), port.ready.eq(1)]
        m.d.comb += port.refused.eq(port.address.any() | (port.index >= BOARD_STATE.size // 8))

        left = Signal(range(RESET_CYCLES + 1), init=RESET_CYCLES)
        written = port.valid & port.write & ~port.refused
        m.d.sync += [self.reset.eq(left != 0), self.drop_steps.eq(written | self.wiping)]
        with m.If(self.trip | self.wiping | written & port.write_data[0]):
            m.d.sync += left.eq(RESET_CYCLES)
        with m.Elif(left != 0):
            m.d.sync += left.eq(left - 1)
        return m


def _item(payload: Any) -> tuple[list[tuple[Value, int]], int]:
    """The parts of a stream's item with the bit at which each begins, and the item's bytes.

    As in the Verilog's ports, a struct of `data` with `last` or `user` has each in whole bytes.
    """
    shape, parts = payload.shape(), [payload]
    fields = {name for name, _ in shape} if isinstance(shape, data.Layout) else set()
    if "data" in fields and fields <= {"data", "last", "user"}:
        parts = [payload[name] for name in ("data", "last", "user") if name in fields]
    placed, size = [], 0
    for part in map(Value.cast, parts):
        placed.append((part, 8 * size))
        size += -(-len(part) // 8)
    return placed, size


class StreamSource(wiring.Component):
    """Gathers written bytes into items of `item_bytes`. Takes none while an item waits."""

    port: Bundle
    o: stream.Interface

    def __init__(self, shape: Any) -> None:
        super().__init__({"port": In(BytePort), "o": Out(stream.Signature(shape))})
        self._parts, self.item_bytes = _item(self.o.payload)

    def elaborate(self, platform: Any) -> Module:
        m, port = Module(), self.port
        item, filled = Signal(8 * self.item_bytes, reset_less=True), Signal(range(self.item_bytes))
        m.d.comb += [part.eq(item[start:]) for part, start in self._parts]
        m.d.comb += [port.ready.eq(~self.o.valid | ~port.write), port.refused.eq(~port.write)]

        # The item is wide, so its enable comes from a register. Bytes are at least three cycles apart.
        take, byte = Signal(), Signal(8, reset_less=True)
        m.d.sync += [take.eq(port.valid & port.write & port.ready), byte.eq(port.write_data)]
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        with m.If(take):
            m.d.sync += [item.eq(Cat(item[8:], byte)), filled.eq(filled + 1)]
            with m.If(filled == self.item_bytes - 1):
                m.d.sync += [filled.eq(0), self.o.valid.eq(1)]
        return m


class StreamSink(wiring.Component):
    """Queues the bytes of items for reading, one a cycle. Stalls the stream when the queue is full."""

    port: Bundle
    i: stream.Interface

    def __init__(self, shape: Any) -> None:
        super().__init__({"port": In(BytePort), "i": In(stream.Signature(shape))})
        self._parts, self.item_bytes = _item(self.i.payload)

    def elaborate(self, platform: Any) -> Module:
        m, port = Module(), self.port
        m.submodules.queue = queue = Queue(8, depth=_OUTPUT_QUEUE_BYTES)
        item, left = Signal(8 * self.item_bytes, reset_less=True), Signal(range(self.item_bytes + 1))
        m.d.comb += [self.i.ready.eq(left == 0), queue.i.valid.eq(left != 0), queue.i.payload.eq(item[:8])]
        with m.If(self.i.ready):
            m.d.sync += item.eq(0)
            m.d.sync += [item[start : start + len(part)].eq(part) for part, start in self._parts]
            with m.If(self.i.valid):
                m.d.sync += left.eq(self.item_bytes)
        with m.Elif(queue.i.ready):
            m.d.sync += [item.eq(item[8:]), left.eq(left - 1)]

        m.d.comb += [port.ready.eq(queue.o.valid | port.write), port.refused.eq(port.write)]
        m.d.comb += [port.read_data.eq(queue.o.payload), queue.o.ready.eq(port.valid & ~port.write)]
        return m


def stream_ends(m: Module, core: Core) -> dict[str, StreamSource | StreamSink]:
    """A target joined to each stream of `core`. The caller makes them submodules."""
    ends: dict[str, StreamSource | StreamSink] = {}
    for name in core.signature.members:
        port = getattr(core, name)
        if name.startswith("s_axis_"):
            ends[name] = source = StreamSource(port.payload.shape())
            wiring.connect(m, source.o, port)
        elif name.startswith("m_axis_"):
            ends[name] = sink = StreamSink(port.payload.shape())
            wiring.connect(m, port, sink.i)
    return ends

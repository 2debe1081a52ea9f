"""What the bridge reaches besides memory: a core's registers and streams, and the board itself."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ..bus import AxiLite
from ..bus.bundle import Bundle
from ..pipeline import Queue
from .bridge import BytePort
from .protocol import BOARD_STATE, DESCRIPTION_BYTES

RESET_CYCLES = 16
_OUTPUT_QUEUE_BYTES = 2048


class Description(wiring.Component):
    """Constant text, from address 0."""

    port: Bundle

    def __init__(self, text: bytes) -> None:
        if len(text) > DESCRIPTION_BYTES:
            raise ValueError(f"a description holds {DESCRIPTION_BYTES} bytes, not {len(text)}")
        self._text = text.ljust(DESCRIPTION_BYTES)
        super().__init__({"port": In(BytePort)})

    def elaborate(self, platform: Any) -> Module:
        m, port = Module(), self.port
        m.submodules.text = text = Memory(shape=8, depth=DESCRIPTION_BYTES, init=list(self._text))
        read = text.read_port()
        m.d.comb += [read.addr.eq(port.index), port.read_data.eq(read.data)]
        m.d.comb += [port.ready.eq(1), port.refused.eq(port.write | port.address.any())]
        return m


class BoardControl(wiring.Component):
    """Reads as the cycle count, `irq` and `wiping`, all as they were at the first byte.

    A write, `trip` or `wiping` raises `reset`, which falls `RESET_CYCLES` cycles after them.
    """

    port: Bundle
    irq: Signal
    trip: Signal
    wiping: Signal
    reset: Signal

    def __init__(self) -> None:
        members = {"port": In(BytePort), "irq": In(1), "trip": In(1), "wiping": In(1)}
        super().__init__(members | {"reset": Out(1, init=1)})

    def elaborate(self, platform: Any) -> Module:
        m, port = Module(), self.port
        cycle, state = Signal(64), Signal(BOARD_STATE, reset_less=True)
        m.d.sync += cycle.eq(cycle + 1)
        with m.If(~port.valid & (port.index == 0)):
            m.d.sync += [state.cycle.eq(cycle), state.irq.eq(self.irq), state.wiping.eq(self.wiping)]
        m.d.comb += [port.read_data.eq(state.as_value().word_select(port.index[:4], 8)), port.ready.eq(1)]
        m.d.comb += port.refused.eq(port.address.any() | (port.index >= BOARD_STATE.size // 8))

        left = Signal(range(RESET_CYCLES + 1), init=RESET_CYCLES)
        m.d.sync += self.reset.eq(left != 0)
        with m.If(self.trip | self.wiping | port.valid & port.write & ~port.refused):
            m.d.sync += left.eq(RESET_CYCLES)
        with m.Elif(left != 0):
            m.d.sync += left.eq(left - 1)
        return m


class RegisterTarget(wiring.Component):
    """An AXI4-Lite manager. It writes on a word's last byte, and reads on its first."""

    port: Bundle
    m_axil: Bundle

    def __init__(self, *, address_bits: int) -> None:
        super().__init__({"port": In(BytePort), "m_axil": Out(AxiLite(address_bits=address_bits))})

    def elaborate(self, platform: Any) -> Module:
        m, port, bus = Module(), self.port, self.m_axil
        word, lane = Signal(32), port.index[:2]
        m.d.sync += [bus.awaddr.eq(port.address), bus.araddr.eq(port.address)]
        m.d.comb += [bus.wdata.eq(word), bus.wstrb.eq(0b1111), bus.bready.eq(1), bus.rready.eq(1)]
        m.d.comb += port.read_data.eq(word.word_select(lane, 8))
        for valid, ready in (bus.awvalid, bus.awready), (bus.wvalid, bus.wready), (bus.arvalid, bus.arready):
            with m.If(ready):
                m.d.sync += valid.eq(0)

        with m.FSM():
            with m.State("idle"), m.If(port.valid):
                m.d.sync += port.refused.eq(0)
                m.next = "done"
                with m.If(port.address[:2].any() | port.address[len(bus.awaddr) :].any()):
                    m.d.sync += port.refused.eq(1)
                with m.Elif(port.write):
                    m.d.sync += word.eq(Cat(word[8:], port.write_data))
                    with m.If(lane == 3):
                        m.d.sync += [bus.awvalid.eq(1), bus.wvalid.eq(1)]
                        m.next = "waiting"
                with m.Elif(lane == 0):
                    m.d.sync += bus.arvalid.eq(1)
                    m.next = "waiting"
            with m.State("waiting"):
                with m.If(bus.bvalid):
                    m.d.sync += port.refused.eq(bus.bresp[1])
                    m.next = "done"
                with m.If(bus.rvalid):
                    m.d.sync += [port.refused.eq(bus.rresp[1]), word.eq(bus.rdata)]
                    m.next = "done"
            with m.State("done"):
                m.d.comb += port.ready.eq(1)
                m.next = "idle"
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

"""Frames to and from bytes: flags, escapes and the checksum."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from .protocol import CRC_BYTES, ESCAPE, FLAG, FLIP, MAX_COUNT, REPLY, REQUEST

_HEADER_BYTES = REQUEST.size // 8


def _checksum() -> Any:
    return CRC32_ISO_HDLC(data_width=8).create()


def _buffer() -> Memory:
    # The bridge uses a buffer only while the line does not.
    return Memory(shape=8, depth=MAX_COUNT, init=[], attrs={"no_rw_check": "1"})


class Deframer(wiring.Component):
    """Offers each request whose checksum is right, with the `length` of its data.

    While it is offered, `byte` is the data at `index`, one cycle late, and any frame that begins is lost.
    """

    i: stream.Interface
    o: stream.Interface
    index: Signal
    byte: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(8, always_ready=True)),
                "o": Out(stream.Signature(data.StructLayout({"header": REQUEST, "length": 16}))),
                "index": In(range(MAX_COUNT)),
                "byte": Out(8),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = _checksum()
        m.submodules.buffer = buffer = _buffer()
        write, read = buffer.write_port(), buffer.read_port()
        m.d.comb += [read.addr.eq(self.index), self.byte.eq(read.data)]

        header, header_left = self.o.p.header.as_value(), Signal(range(_HEADER_BYTES + 1), init=_HEADER_BYTES)
        received, escaped, broken = Signal(range(MAX_COUNT + CRC_BYTES + 1)), Signal(), Signal()
        m.d.comb += crc.data.eq(self.i.payload ^ Mux(escaped, FLIP, 0))
        m.d.comb += [write.addr.eq(received), write.data.eq(crc.data)]

        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        with m.If(self.i.valid & (self.i.payload == FLAG)):
            m.d.comb += crc.start.eq(1)
            m.d.sync += [header_left.eq(header_left.init), received.eq(0), escaped.eq(0), broken.eq(0)]
            with m.If(crc.match_detected & (received >= CRC_BYTES) & ~broken & ~escaped):
                m.d.sync += [self.o.valid.eq(1), self.o.p.length.eq(received - CRC_BYTES)]
        with m.Elif(self.i.valid):
            with m.If(self.o.valid | broken | (received == MAX_COUNT + CRC_BYTES)):
                m.d.sync += broken.eq(1)
            with m.Elif((self.i.payload == ESCAPE) & ~escaped):
                m.d.sync += escaped.eq(1)
            with m.Else():
                m.d.comb += crc.valid.eq(1)
                m.d.sync += escaped.eq(0)
                with m.If(header_left != 0):
                    m.d.sync += [header.eq(Cat(header[8:], crc.data)), header_left.eq(header_left - 1)]
                with m.Else():
                    m.d.comb += write.en.eq(received < MAX_COUNT)
                    m.d.sync += received.eq(received + 1)
        return m


class Framer(wiring.Component):
    """Sends `header`, and unless it answers a write `header.count` bytes of the buffer, on `send`.

    Neither may change until `busy` has fallen. `store` puts `byte` into the buffer at `index`.
    """

    header: data.View
    send: Signal
    busy: Signal
    index: Signal
    byte: Signal
    store: Signal
    o: stream.Interface

    def __init__(self) -> None:
        super().__init__(
            {
                "header": In(REPLY),
                "send": In(1),
                "busy": Out(1),
                "index": In(range(MAX_COUNT)),
                "byte": In(8),
                "store": In(1),
                "o": Out(stream.Signature(8)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.crc = crc = _checksum()
        m.submodules.buffer = buffer = _buffer()
        write, read = buffer.write_port(), buffer.read_port()
        m.d.comb += [write.addr.eq(self.index), write.data.eq(self.byte), write.en.eq(self.store)]

        # A byte waits in `held`, which gives the buffer and the checksum a cycle to follow `at`.
        held, holding, is_flag, escaped = Signal(8), Signal(), Signal(), Signal()
        special = ((held == FLAG) | (held == ESCAPE)) & ~is_flag
        m.d.comb += self.o.valid.eq(holding)
        m.d.comb += self.o.payload.eq(Mux(escaped, held ^ FLIP, Mux(special, ESCAPE, held)))
        with m.If(holding & self.o.ready):
            m.d.sync += Cat(holding, escaped).eq((special & ~escaped).replicate(2))

        at = Signal(range(MAX_COUNT + 1))
        m.d.comb += read.addr.eq(at)

        def put(byte: Any, *, flag: bool = False) -> None:
            m.d.sync += [held.eq(byte), holding.eq(1), is_flag.eq(flag), at.eq(at + 1)]

        def put_checked(byte: Any) -> None:
            put(byte)
            m.d.comb += [crc.data.eq(byte), crc.valid.eq(1)]

        def then(state: str, when: Any) -> None:
            with m.If(when):
                m.d.sync += at.eq(0)
                m.next = state

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.comb += crc.start.eq(1)
                then("open", self.send)
            with m.State("open"), m.If(~holding):
                put(FLAG, flag=True)
                then("header", 1)
            with m.State("header"), m.If(~holding):
                put_checked(self.header.as_value().word_select(at[:3], 8))
                last = at == REPLY.size // 8 - 1
                then("data", last)
                then("checksum", last & (self.header.write | (self.header.count == 0)))
            with m.State("data"), m.If(~holding):
                put_checked(read.data)
                then("checksum", at + 1 == self.header.count)
            with m.State("checksum"), m.If(~holding):
                put(crc.crc.word_select(at[:2], 8))
                then("close", at == CRC_BYTES - 1)
            with m.State("close"), m.If(~holding):
                put(FLAG, flag=True)
                then("idle", 1)
        m.d.comb += self.busy.eq(~fsm.ongoing("idle"))
        return m

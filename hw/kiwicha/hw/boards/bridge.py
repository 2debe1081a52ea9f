"""The bridge: carries out each request once, a byte at a time, and answers it."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.bundle import Bundle
from ..pipeline import register
from .framing import Deframer, Framer
from .protocol import MAX_COUNT, Space, Status

PATIENCE = 1024
"""Cycles that a target may take over one byte."""

BytePort = wiring.Signature(
    {
        "valid": Out(1),
        "write": Out(1),
        "address": Out(32),
        "index": Out(range(MAX_COUNT)),
        "write_data": Out(8),
        "ready": In(1),
        "refused": In(1),
        "read_data": In(8),
    }
)
"""Byte `index` of a request for `address`. `refused` and `read_data` count while `valid` and `ready`.

All else holds still from a cycle before `valid`, which falls after `ready`, or after `PATIENCE` cycles.
"""


class Bridge(wiring.Component):
    """Turns request frames into accesses on `port`, for the target that `space` names.

    A damaged frame gets no reply. A request with the sequence number of the last is a retry: it gets the
    stored reply again, and causes no access. `gave_up` is high for a cycle when a target has not answered.

    `opened` is high for a cycle when a session begins. During `hold`, requests for the core and memory wait.
    """

    i: stream.Interface
    o: stream.Interface
    port: Bundle
    space: Signal
    hold: Signal
    opened: Signal
    gave_up: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "i": In(stream.Signature(8, always_ready=True)),
                "o": Out(stream.Signature(8)),
                "port": Out(BytePort),
                "space": Out(7),
                "hold": In(1),
                "opened": Out(1),
                "gave_up": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, port = Module(), self.port
        m.submodules.deframer = deframer = Deframer()
        m.submodules.framer = framer = Framer()
        wiring.connect(m, wiring.flipped(self.i), deframer.i)
        wiring.connect(m, framer.o, wiring.flipped(self.o))
        request, length, reply = deframer.o.p.header, deframer.o.p.length, framer.header

        m.d.comb += [self.space.eq(request.space), port.write.eq(request.write)]
        m.d.comb += [port.address.eq(request.address), port.write_data.eq(deframer.byte)]
        m.d.comb += [each.index.eq(reply.count) for each in (port, deframer, framer)]
        m.d.comb += framer.byte.eq(port.read_data)

        in_session, session = Signal(), Signal.like(request.session, reset_less=True)
        ours = register(m, in_session & (request.session == session), "ours")
        opens = register(m, (request.space == Space.SESSION) & request.write, "opens")
        describes = register(m, (request.space == Space.DESCRIPTION) & ~request.write, "describes")
        waited = Signal(range(PATIENCE))
        m.d.sync += self.opened.eq(0)
        malformed = (request.count > MAX_COUNT) | (length != request.count & request.write.replicate(16))
        malformed |= (request.space == Space.REGISTER) & request.count[:2].any()

        def end(status: Status) -> None:
            m.d.sync += reply.status.eq(status)
            m.next = "answer"

        with m.FSM():
            with m.State("idle"), m.If(deframer.o.valid & ~framer.busy):
                with m.If(ours & (request.sequence == reply.sequence)):
                    m.next = "answer"
                with m.Else():
                    m.d.sync += [reply[name].eq(request[name]) for name in ("sequence", "write", "space")]
                    m.d.sync += reply.count.eq(0)
                    m.next = "check"
            with m.State("check"):
                with m.If(~(ours | opens | describes)):
                    end(Status.NO_SESSION)
                with m.Elif(malformed):
                    end(Status.MALFORMED)
                with m.Elif(opens):
                    m.d.sync += [in_session.eq(1), session.eq(request.session), self.opened.eq(1)]
                    end(Status.DONE)
                with m.Elif(~self.hold | describes | (request.space == Space.CONTROL)):
                    m.next = "fetch"
            with m.State("fetch"):
                m.d.sync += waited.eq(0)
                m.next = "settle"
                with m.If(reply.count == request.count):
                    end(Status.DONE)
            with m.State("settle"):
                m.next = "access"
            with m.State("access"):
                m.d.comb += port.valid.eq(1)
                m.d.sync += waited.eq(waited + 1)
                with m.If(port.ready & port.refused):
                    end(Status.REFUSED)
                with m.Elif(port.ready):
                    m.d.comb += framer.store.eq(1)
                    m.d.sync += reply.count.eq(reply.count + 1)
                    m.next = "fetch"
                with m.Elif(waited == PATIENCE - 1):
                    m.d.comb += self.gave_up.eq(1)
                    end(Status.STALLED)
            with m.State("answer"):
                m.d.comb += [framer.send.eq(1), deframer.o.ready.eq(1)]
                m.next = "idle"
        return m

"""One port of a DRAM controller, shared by the reads and writes of a core, and of a host if there is one."""

from typing import Any

from amaranth import Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus import Axi
from ..pipeline import Queue, Skid
from .bursts import BurstReader, BurstWriter, Dram

IN_FLIGHT = 33
"""The most reads, and the most writes, that await their answers. A controller cannot wait with an answer,
so whatever lies between it and this port must hold so many."""
_TURN_CYCLES = 64
_HOST_BITS = 32


def command_layout(dram: Dram) -> data.StructLayout:
    return data.StructLayout({**dram.write.members, "write": 1})


def controller_ports(dram: Dram) -> dict[str, wiring.Member]:
    """Commands are carried out in order. Each read gives a word, and each write an item once it is done."""
    return {
        "m_axis_command": Out(stream.Signature(command_layout(dram))),
        "s_axis_read": In(stream.Signature(dram.word_bits)),
        "s_axis_written": In(stream.Signature(1)),
    }


class MemoryPort(wiring.Component):
    """AXI's bursts of `data_bits` on `s_axi` as commands for `dram`; with `host`, those on `host` too.

    Each direction of each keeps the controller for as long as it has work, or for 64 cycles if another waits.
    `flush` forgets every burst and drops the answers that still come. Hold it until `busy` has been low for
    8 cycles.
    """

    s_axi: Any
    host: Any
    m_axis_command: stream.Interface
    s_axis_read: stream.Interface
    s_axis_written: stream.Interface
    flush: Signal
    busy: Signal

    def __init__(self, dram: Dram, *, data_bits: int, host: bool = False) -> None:
        self._dram, self._host = dram, host
        members = {"s_axi": In(Axi(data_bits=data_bits)), "flush": In(1), "busy": Out(1)}
        if host:
            members["host"] = In(Axi(data_bits=_HOST_BITS))
        super().__init__(members | controller_ports(dram))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        readers: list[BurstReader] = []
        writers: list[BurstWriter] = []
        for name, bursts, words in [("s_axi", 16, 16), ("host", 2, 0)][: 1 + self._host]:
            bus = getattr(self, name)
            readers.append(BurstReader(self._dram, data_bits=len(bus.rdata), bursts=bursts))
            writers.append(BurstWriter(self._dram, data_bits=len(bus.rdata), words=words))
            for kind, half in ("reader", readers[-1]), ("writer", writers[-1]):
                m.submodules[f"{name}_{kind}"] = ResetInserter(self.flush)(half)
                for signal, member in half.s_axi.signature.members.items():
                    inner, outer = getattr(half.s_axi, signal), getattr(bus, signal)
                    m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)

        turn = _take_turns(m, [half.eager for half in (*readers, *writers)])
        read_turn, write_turn = turn[: len(readers)], turn[len(readers) :]
        m.submodules.commands = commands = Skid(command_layout(self._dram))
        wiring.connect(m, commands.o, wiring.flipped(self.m_axis_command))
        read_address = Mux(read_turn[0], readers[0].o.payload, readers[-1].o.payload)
        m.d.comb += commands.i.payload.eq(Mux(write_turn[0], writers[0].o.payload, writers[-1].o.payload))
        m.d.comb += commands.i.p.write.eq(write_turn.any())
        with m.If(read_turn.any()):
            m.d.comb += commands.i.p.address.eq(read_address)

        reading = self._serve(m, "read", readers, read_turn, commands.i, self.s_axis_read)
        writing = self._serve(m, "write", writers, write_turn, commands.i, self.s_axis_written)
        m.d.sync += self.busy.eq(reading | writing)
        return m

    def _serve(self, m: Module, name: str, halves: list[Any], turn: Any, commands: Any, answers: Any) -> Any:
        """Pass on the commands of one direction, and hand each answer to whoever asked for it."""
        m.submodules[f"{name}_owners"] = owners = Queue(1, depth=IN_FLIGHT - 1)
        m.submodules[f"{name}_answers"] = held = Skid(answers.payload.shape())
        wiring.connect(m, wiring.flipped(answers), held.i)
        taken = Signal(name=f"{name}_taken")
        for number, half in enumerate(halves):
            with m.If(turn[number] & owners.i.ready):
                m.d.comb += [half.o.ready.eq(commands.ready), commands.valid.eq(half.o.valid)]
                m.d.comb += [owners.i.valid.eq(half.o.valid & commands.ready), owners.i.payload.eq(number)]
            m.d.comb += half.i.payload.eq(held.o.payload)
            with m.If(owners.o.valid & (owners.o.payload == number)):
                m.d.comb += [half.i.valid.eq(held.o.valid), taken.eq(half.i.ready | self.flush)]
        m.d.comb += [held.o.ready.eq(taken), owners.o.ready.eq(taken & held.o.valid)]
        return owners.o.valid


def _take_turns(m: Module, eager: list[Signal]) -> Signal:
    """One bit for each of `eager`, of which one is high. It goes round those that are eager."""
    turn, spent = Signal(len(eager), init=1), Signal(range(_TURN_CYCLES + 1))
    with m.If(~spent[-1]):
        m.d.sync += spent.eq(spent + 1)
    with m.If(spent[-1] | ~(turn & Cat(eager)).any()):
        for steps in reversed(range(1, len(eager))):
            with m.If((turn.rotate_left(steps) & Cat(eager)).any()):
                m.d.sync += [turn.eq(turn.rotate_left(steps)), spent.eq(0)]
    return turn

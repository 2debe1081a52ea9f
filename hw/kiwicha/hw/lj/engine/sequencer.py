"""Check each command, wait for its atoms, and turn it into steps of the filter banks."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import flow, register
from .config import BLOCK, EngineConfig
from .layout import COMMAND, HOMES, NOTHING, RETIRE, step_layout
from .registers import ATOM_BLOCK_BITS
from .stepper import Stepper


class Sequencer(wiring.Component):
    """Takes a command every other cycle at most, and gives a step a cycle while `room` is high.

    `loaded` pulses as atoms reach the cell memories. A command that is out of range pulses `bad_command` and
    is skipped. Once the commands are `exhausted`, atoms that they left are retired, so a job always ends.
    """

    start: Signal
    atom_blocks: Signal
    exhausted: Signal
    loaded: Signal
    room: Signal
    i: stream.Interface
    o: stream.Interface
    bad_command: Signal

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        super().__init__(
            {"start": In(1), "atom_blocks": In(ATOM_BLOCK_BITS), "exhausted": In(1), "loaded": In(1)}
            | {"room": In(1), "i": In(stream.Signature(COMMAND)), "o": Out(flow(step_layout(config)))}
            | {"bad_command": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.stepper = stepper = Stepper(self._config)
        m.d.comb += [stepper.start.eq(self.start), stepper.loaded.eq(self.loaded), stepper.room.eq(self.room)]
        self._check(m, stepper.i)
        wiring.connect(m, stepper.o, wiring.flipped(self.o))
        return m

    def _check(self, m: Module, checked: Any) -> None:
        config = self._config
        command: Any = Signal(COMMAND, reset_less=True)
        oldest, left = Signal(config.index_bits), Signal(range(BLOCK << ATOM_BLOCK_BITS))
        held, judged = Signal(), Signal()

        too_many = (command.operation == HOMES) & (command.last - command.first >= config.pipelines)
        faults = Cat(
            command.first > command.last, command.last >= config.window, command.last >= left, too_many
        )
        faulty, wanted = register(m, faults, "faults").any(), command.operation != NOTHING
        m.d.sync += self.bad_command.eq(judged & wanted & faulty)
        m.d.sync += checked.valid.eq(~self.i.ready & wanted & ~faults.any())
        m.d.comb += checked.p.operation.eq(command.operation)
        m.d.comb += [checked.p.first.eq(oldest + command.first), checked.p.last.eq(oldest + command.last)]

        m.d.comb += self.i.ready.eq(~held | judged & (checked.ready | ~checked.valid))
        m.d.sync += judged.eq(~self.i.ready)
        with m.If(self.i.ready):
            last_one = COMMAND.const({"operation": RETIRE}).as_bits()
            m.d.sync += command.eq(Mux(self.i.valid, self.i.payload, last_one))
            m.d.sync += held.eq(self.i.valid | self.exhausted & ~held & left.any())

        with m.If(self.start):
            m.d.sync += left.eq(self.atom_blocks.shift_left(BLOCK.bit_length() - 1))
        with m.Elif(checked.valid & checked.ready & (command.operation == RETIRE)):
            m.d.sync += [oldest.eq(oldest + command.last + 1), left.eq(left - command.last - 1)]

"""Check each command, wait for its atoms, and turn it into steps of the filter banks."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import named, register
from .config import BLOCK, EngineConfig
from .layout import COMMAND, HOMES, NOTHING, RETIRE, SCAN, flow, step_layout
from .registers import ATOM_BLOCK_BITS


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
        self._span = data.StructLayout(
            {"operation": 2, "first": config.index_bits, "last": config.index_bits}
        )
        super().__init__(
            {"start": In(1), "atom_blocks": In(ATOM_BLOCK_BITS), "exhausted": In(1), "loaded": In(1)}
            | {"room": In(1), "i": In(stream.Signature(COMMAND)), "o": Out(flow(step_layout(config)))}
            | {"bad_command": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        checked, arrived = (
            stream.Signature(self._span).create(path=(name,)) for name in ("checked", "arrived")
        )
        self._check(m, checked)
        self._await_atoms(m, checked, arrived)
        self._step(m, arrived)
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
        faulty = named(m, register(m, faults, "faults").any(), "faulty")
        wanted = named(m, judged & (command.operation != NOTHING), "wanted")
        m.d.sync += self.bad_command.eq(wanted & faulty)
        m.d.comb += [checked.valid.eq(wanted & ~faulty), checked.p.operation.eq(command.operation)]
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

    def _await_atoms(self, m: Module, checked: Any, arrived: Any) -> None:
        config = self._config
        span: Any = Signal(self._span, reset_less=True)
        loaded, held = Signal(config.index_bits), Signal()
        m.d.sync += loaded.eq(loaded + Mux(self.loaded, config.atoms_in, 0))
        m.d.comb += [checked.ready.eq(~held | arrived.valid & arrived.ready), arrived.payload.eq(span)]
        m.d.sync += arrived.valid.eq(~checked.ready & (span.last - loaded)[config.index_bits - 1])
        with m.If(checked.ready):
            m.d.sync += [span.eq(checked.payload), held.eq(checked.valid)]

    def _step(self, m: Module, arrived: Any) -> None:
        config, low = self._config, self._config.filters.bit_length() - 1
        span: Any = Signal(self._span, reset_less=True)
        active, fresh, final, stepping = Signal(), Signal(reset_less=True), Signal(reset_less=True), Signal()
        # Home atoms are dealt in turn. A crystal would then give one pipeline all its busiest atoms, so the
        # turn also moves on at random between commands.
        lanes, dice = Signal(config.pipelines, init=1), Signal(15, init=0x5A3C)

        def ends(operation: Any, first: Any, last: Any) -> Any:
            same_row = first[low:] == last[low:]
            return (operation == RETIRE) | same_row & ((operation == SCAN) | (first[:low] == last[:low]))

        following = Signal(config.index_bits)
        m.d.comb += following.eq((span.first | Mux(span.operation == SCAN, config.filters - 1, 0)) + 1)
        m.d.comb += [stepping.eq(active & self.room), arrived.ready.eq(~active | self.room & final)]
        with m.If(arrived.ready):
            m.d.sync += [span.eq(arrived.payload), active.eq(arrived.valid), fresh.eq(1)]
            m.d.sync += final.eq(ends(arrived.p.operation, arrived.p.first, arrived.p.last))
        with m.Elif(stepping):
            m.d.sync += [
                span.first.eq(following),
                fresh.eq(0),
                final.eq(ends(span.operation, following, span.last)),
            ]
        with m.If(self.start):
            m.d.sync += [lanes.eq(lanes.init), dice.eq(dice.init)]
        with m.Elif(stepping):
            m.d.sync += dice.eq(Cat(dice[-1] ^ dice[-2], dice[:-1]))
            with m.If((span.operation == HOMES) | dice[0]):
                m.d.sync += lanes.eq(lanes.rotate_left(1))

        step: Any = Signal(step_layout(config), reset_less=True)
        m.d.comb += self.o.payload.eq(step)
        m.d.sync += [self.o.valid.eq(stepping), step.operation.eq(span.operation)]
        m.d.sync += [step.lanes.eq(lanes), step.fresh.eq(fresh)]
        m.d.sync += step.index.eq(Mux(span.operation == RETIRE, span.last + 1, span.first))
        for column in range(config.filters):
            within = (span.first[:low] <= column) & (~final | (span.last[:low] >= column))
            m.d.sync += step.columns[column].eq(within)

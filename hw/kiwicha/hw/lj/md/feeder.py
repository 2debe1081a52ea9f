"""Put atoms on the chip, and take them off it into the integrator."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, delay, flow, named, ram, register
from .blocks import buffered, chosen, reached, record, turns
from .config import MdConfig
from .layout import ELEMENT, HOME_BITS, LABEL, LABEL_PART, MOTION, NUMBER_BITS, PASS, WORD_BITS
from .prefetcher import Prefetcher
from .walker import HOME
from .work import atom_layout, load_layout


class Feeder(wiring.Component):
    """Gives `o` an atom in three cycles, while there is `room`. The chip's momenta are here.

    In a pass that finds pairs or empties the chip, those are the owned `homes`, with positions in `atoms`.
    Each then counts as `retired`, and its place can be `loaded` anew from the `Prefetcher` of motions. Other
    passes take their atoms straight from that. `updated` atoms come back to the chip if the pass says so.
    `load` tells the lanes of both. `take_force` is `latency` cycles ahead of `o`.
    """

    latency = Prefetcher.latency + 2
    sweep: data.View
    homes: stream.Interface
    atoms: stream.Interface
    has_motion: Signal
    take_motion: Signal
    motion: Signal
    has_label: Signal
    take_label: Signal
    label: Signal
    has_force: Signal
    take_force: Signal
    room: Signal
    o: data.View
    updated: data.View
    load: data.View
    loaded: Signal
    retired: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"sweep": In(PASS), "homes": In(flow(HOME)), "atoms": In(flow(atom_layout(config)))}
            | {name: In(1) for name in ("has_motion", "has_label", "has_force", "room")}
            | {"take_motion": Out(1), "take_label": Out(1), "take_force": Out(3)}
            | {"motion": In(WORD_BITS), "label": In(WORD_BITS), "o": Out(ELEMENT), "updated": In(ELEMENT)}
            | {
                "load": Out(load_layout(config)),
                "loaded": Out(config.count_bits),
                "retired": Out(config.count_bits),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, sweep, wait = Module(), self.sweep, Prefetcher.latency
        homes, _ = buffered(m, self.homes.valid, self.homes.payload, "homes", depth=2**HOME_BITS)
        atoms, _ = buffered(m, self.atoms.valid, self.atoms.payload, "atoms", depth=2**HOME_BITS)
        is_direct = register(m, ~sweep.pairs & ~sweep.from_chip, "is_direct")

        # An atom's three turns begin here, and it leaves the queues in the last but one.
        turn, owned = Signal(3), Signal()
        has_label = self.has_label | ~sweep.reads_labels
        has_home = atoms.valid & (self.has_force | ~sweep.pairs) & (has_label | ~homes.p.owned)
        m.d.comb += turn.eq(
            turns(m, self.room & Mux(is_direct, self.has_motion & has_label, has_home), "turn")
        )
        m.d.sync += owned.eq(is_direct | homes.p.owned)
        m.d.comb += [each.ready.eq(turn[0] & ~is_direct) for each in (homes, atoms)]
        m.d.comb += [self.take_label.eq(turn[0] & owned & sweep.reads_labels), self.take_force.eq(turn)]
        m.d.sync += self.retired.eq(self.retired + turn[2])

        home, atom = Signal.like(homes.payload, reset_less=True), Signal.like(atoms.payload, reset_less=True)
        passed, is_owned = Signal(NUMBER_BITS), Signal()
        with m.If(turn[0]):
            m.d.sync += [
                home.eq(homes.payload),
                atom.eq(atoms.payload),
                is_owned.eq(owned),
                passed.eq(passed + 1),
            ]
            with m.If(is_direct):
                m.d.sync += home.index.eq(passed)
        second = register(m, turn, "second", reset=True)
        species = Cat(atom.species, Const(0, 6 - len(atom.species)))
        kept = record(
            m,
            ELEMENT,
            "kept",
            position=chosen(second, atom.position),
            species=chosen(second, [species.word_select(axis, 2) for axis in range(3)]),
            corner=chosen(second, home.corner),
            index=home.index,
        )
        kept = delay(m, kept, self.latency - 3, "kept")
        owned_turn = delay(m, Mux(is_owned, second, 0), wait, "owned_turn", reset=True)

        label = Signal(LABEL, reset_less=True)
        with m.If(delay(m, turn[0], wait, "has_come")):
            m.d.sync += label.eq(self.label)
        part, motion = (
            chosen(owned_turn, [each.as_value() for each in label]),
            MOTION(register(m, self.motion)),
        )
        momentum = self._keep(m, turn, is_direct)
        element = record(
            m,
            ELEMENT,
            "element",
            position=Mux(is_direct, motion.position, kept.position),
            momentum=Mux(is_direct, motion.momentum, momentum),
            species=Mux(is_direct, motion.species, kept.species),
            image=LABEL_PART(part).image,
            number=LABEL_PART(part).number,
            corner=kept.corner,
            index=kept.index,
        )
        m.d.comb += [self.o.eq(element), self.o.turn.eq(register(m, owned_turn, "turn", reset=True))]
        return m

    def _keep(self, m: Module, turn: Signal, is_direct: Signal) -> Signal:
        """Write the chip's atoms. Gives the momentum of the atom in `turn`, a cycle before `o` needs it."""
        config, sweep, updated = self._config, self.sweep, self.updated
        taken, bits = Signal(config.count_bits), config.address_bits
        reach = register(m, (self.retired + config.capacity - 2)[: len(taken)], "reach")
        has_room = register(m, reached(reach, taken) & sweep.pairs & ~sweep.from_chip, "has_room")
        loading = turns(m, self.has_motion & has_room, "loading")
        m.d.comb += self.take_motion.eq(Mux(is_direct, turn[0], loading[0]))
        m.d.sync += taken.eq(taken + loading[0])

        arriving = delay(m, loading, Prefetcher.latency, "arriving", reset=True)
        address, motion = Signal(bits), MOTION(self.motion)
        m.d.sync += address.eq(address + arriving[2])
        fields = {name: Mux(sweep.to_chip, updated[name], motion[name]) for name in ("position", "species")}
        load = record(
            m, load_layout(config), "load", address=Mux(sweep.to_chip, updated.index, address), **fields
        )
        writing = register(m, Mux(sweep.to_chip, updated.turn, arriving), "writing", reset=True)
        m.d.comb += [self.load.eq(load), self.load.turn.eq(writing)]
        m.d.sync += self.loaded.eq(self.loaded + delay(m, writing[2], 4, "written", reset=True))

        momentum = register(m, Mux(sweep.to_chip, updated.momentum, motion.momentum), "momentum")
        place = named(m, Cat(load.address, writing[1:]), "place")
        write = tuple(register(m, each, "write") for each in (writing.any(), place, momentum))
        read = register(m, Cat(self.retired[:bits], turn[1:]), "read")
        stored = ram(m, 3 * config.capacity, write=write, read=read, name="momenta")
        return delay(m, stored, self.latency - READ_LATENCY - 2, "stored")

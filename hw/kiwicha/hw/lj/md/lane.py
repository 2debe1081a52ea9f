"""One pipeline, with its share of the atoms and their sums."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, Stages, Timed, delay, flow, ram, register
from ..engine.storage import drive, forwarded
from ..table import TablePipeline
from ..table.layout import WRITE
from .config import MdConfig
from .layout import (
    DIAGONAL,
    ENERGY,
    FORCE_BITS,
    HOME_BITS,
    PAIR,
    PAIR_PART,
    POINT,
    POSITION_BITS,
    SHEAR,
    SUM_BITS,
    TABLE_SHAPE,
)
from .picker import Picker
from .sums import HomeSums, OwnSums
from .work import OUTBOX_WORDS, atom_layout, entry_layout, home_layout, load_layout, slot_layout

ARM_POINT = 17
"""A distance keeps this many bits where it multiplies a force, for the virial."""
LOW_FORCE_BITS = FORCE_BITS - 18


class Lane(wiring.Component):
    """Computes the pairs that its filters passed, one a cycle, and sums their forces. Uses 14 DSP blocks.

    It holds the atoms whose address ends in `number`. `fetch` asks for one, which is in `atom` after
    `fetch_latency` cycles; that is zero otherwise. In a pass that `measures`, the home atoms' sums are of
    that total, with the energy negated. `room` is as for `Picker`, `wipe` as for `OwnSums`, and `left`,
    `address` and `share` as for `HomeSums`, but `share_latency` apart. Every port has a register, since lanes
    lie far apart.
    """

    fetch_latency = Picker.latency + READ_LATENCY + 3
    share_latency = READ_LATENCY + 2
    parameters: stream.Interface
    measures: Signal
    wipe: Signal
    load: data.View
    homes: stream.Interface
    i: stream.Interface
    room: Signal
    fetch: stream.Interface
    atom: data.View
    left: Signal
    address: Signal
    share: Signal
    too_close: Signal
    overflow: Signal

    def __init__(self, config: MdConfig, number: int) -> None:
        self._config, self._number = config, number
        super().__init__(
            {"parameters": In(flow(WRITE)), "measures": In(2), "wipe": In(1), "load": In(load_layout(config))}
            | {"homes": In(flow(home_layout(config))), "i": In(flow(entry_layout(config)))}
            | {"fetch": In(flow(config.address_bits)), "atom": Out(atom_layout(config))}
            | {"address": In(range(OUTBOX_WORDS)), "share": Out(signed(SUM_BITS))}
            | {name: Out(1) for name in ("room", "left", "too_close", "overflow")}
        )

    def elaborate(self, platform: Any) -> Module:
        m, config, s = Module(), self._config, Stages()
        m.submodules.picker = picker = Picker(config)
        drive(m, picker.i, forwarded(m, self.i, "entry"))
        m.d.sync += self.room.eq(picker.room)
        measures = register(m, self.measures, "measures")
        given = picker.o
        # The task is not needed past the home atoms' memory.
        slot = s.wire(Cat(given[name] for name, _ in slot_layout(config) if name != "task"), name="slot")
        is_pair = s.wire(given.acts & ~given.collects, name="is_pair")
        atom, home = self._read(m, picker)
        s.advance(READ_LATENCY + 1)

        m.submodules.pipeline = pipeline = TablePipeline(TABLE_SHAPE)
        drive(m, pipeline.writes, self.parameters)
        apart = self._subtract(m, s, atom, home, is_pair, pipeline)
        m.d.comb += pipeline.i.p.energy.eq(register(m, measures == ENERGY, "energy"))
        arms = self._arms(s, apart, measures)
        s.advance(pipeline.latency)

        m.d.sync += self.too_close.eq(pipeline.o.p.too_close)
        self._sum(m, s, slot, _times(s, pipeline.o.p.force, arms), measures)
        return s.module(m)

    def _read(self, m: Module, picker: Picker) -> tuple[Any, Any]:
        """The slot's two atoms. A fetch takes a cycle that the picker leaves idle for it."""
        config, slot, bits = self._config, picker.o, self._config.lane_bits
        is_asked = register(m, self.fetch.valid & (self.fetch.payload[:bits] == self._number), "is_asked")
        m.d.comb += picker.pause.eq(is_asked)
        fetches = delay(m, is_asked, Picker.latency, "fetches")
        row = register(
            m, Mux(fetches, delay(m, self.fetch.payload[bits:], Picker.latency + 1), slot.row), "row"
        )

        load, is_own = register(m, self.load, "load"), self.load.address[:bits] == self._number
        words = [
            ram(
                m,
                2**config.row_bits,
                write=(
                    register(m, turn & is_own, "writes"),
                    load.address[bits:],
                    Cat(load.position, load.species),
                ),
                read=row,
                name=f"positions_{axis}",
            )
            for axis, turn in enumerate(self.load.turn)
        ]
        species = Cat(word[POSITION_BITS:] for word in words)[: config.species_bits]
        atom = atom_layout(config)(Cat(*(word[:POSITION_BITS] for word in words), species))
        fetched = Signal(atom.shape().size, reset_less=True)
        m.d.sync += fetched.eq(atom)
        with m.If(delay(m, ~fetches, READ_LATENCY + 1, "is_not_fetched")):
            m.d.sync += fetched.eq(0)
        m.d.comb += self.atom.eq(fetched)

        homes = forwarded(m, self.homes, "homes")
        write = (homes.valid, homes.p.address, homes.p.atom)
        return atom, ram(
            m, 2**HOME_BITS, write=write, read=register(m, Cat(slot.home, slot.task)), name="homes"
        )

    def _subtract(
        self, m: Module, s: Stages, atom: Any, home: Any, is_pair: Timed, pipeline: Any
    ) -> list[Timed]:
        """Start the pipeline on the distances, which this returns."""
        given, kinds = self.parameters, Cat(atom.species, home.species)
        write = (given.valid & (given.p.part == PAIR_PART), given.p.index, given.p.word[: PAIR.size])
        pair = s.ram(2 ** len(kinds), write=write, read=kinds, name="pairs")
        wide = [
            s.register(a - b, POSITION_BITS, name="apart")
            for a, b in zip(atom.position, home.position, strict=True)
        ]
        s.advance()

        is_near = Cat(each.now[POINT:].all() | ~each.now[POINT:].any() for each in wide).all()
        is_near = s.register(is_near & is_pair.now, name="is_near")
        apart = [s.register(each.now, signed(POINT + 1), name="apart") for each in wide]
        s.advance()

        entry: Any = PAIR(pair.now)
        m.d.comb += [pipeline.i.valid.eq(is_near.now & entry.acts), pipeline.i.p.table.eq(entry.table)]
        m.d.comb += [pipeline.i.p[name].eq(each.now) for name, each in zip("xyz", apart, strict=True)]
        return apart

    def _arms(self, s: Stages, apart: list[Timed], measures: Signal) -> Timed:
        """What each axis of the force is multiplied by: a distance for the virial, and otherwise -1."""
        low = POINT - ARM_POINT
        # Rounding to odd treats both signs alike.
        rounded = [Cat(each.now[: low + 1].any(), each.now[low + 1 :]) for each in apart]
        arms = Mux(measures == SHEAR, Cat(*rounded[1:], rounded[0]), Cat(rounded))
        minus_one = sum(1 << ARM_POINT + axis * (ARM_POINT + 1) for axis in range(3))
        return s.register(Mux(measures >= DIAGONAL, arms, minus_one), name="arms")

    def _sum(self, m: Module, s: Stages, slot: Timed, products: list[Timed], measures: Signal) -> None:
        config, point = self._config, ARM_POINT - LOW_FORCE_BITS
        m.submodules.own_sums = own = OwnSums(config)
        m.submodules.home_sums = homes = HomeSums(config)
        kept = data.StructLayout({name: field.shape for name, field in slot_layout(config) if name != "task"})
        for sums, lead in ((own, own.lead), (homes, homes.lead - 1)):
            with s.earlier(lead):
                m.d.comb += [sums.i[name].eq(kept(slot.now)[name]) for name, _ in kept]
        m.d.comb += [
            own.keeps.eq(register(m, measures == 0, "keeps")),
            own.wipe.eq(register(m, self.wipe, "wipe")),
        ]
        collects = kept(slot.now).collects
        for axis, product in enumerate(products):
            m.d.comb += own.term[axis].eq(product.now[point:])
            rounded = Cat(product.now[: point + 1].any(), product.now[point + 1 :]).as_signed()
            m.d.comb += homes.term[axis].eq(register(m, Mux(collects, own.collected[axis], rounded), "term"))

        m.d.comb += [
            homes.address.eq(register(m, self.address)),
            self.share.eq(register(m, homes.share, "share")),
        ]
        m.d.sync += [self.left.eq(homes.left), self.overflow.eq(own.overflow | homes.overflow)]


def _times(s: Stages, forces: Any, arms: Timed) -> list[Timed]:
    """Each force times its arm, less the product's `LOW_FORCE_BITS`."""
    lengths = [
        s.register(arms.now.word_select(axis, ARM_POINT + 1).as_signed(), name="arm") for axis in range(3)
    ]
    sizes = [s.register(force, name="force") for force in forces]
    s.advance()

    pairs = list(zip(sizes, lengths, strict=True))
    highs = [s.register(size.now[LOW_FORCE_BITS:].as_signed() * arm.now, name="high") for size, arm in pairs]
    lows = [s.register(size.now[:LOW_FORCE_BITS] * arm.now, name="low") for size, arm in pairs]
    s.advance()

    products = [
        s.register(high.now + low.now.shift_right(LOW_FORCE_BITS), signed(36), name="product")
        for high, low in zip(highs, lows, strict=True)
    ]
    s.advance()
    return products

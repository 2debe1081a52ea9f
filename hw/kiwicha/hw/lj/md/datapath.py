"""All that one pass uses, between the port's requests and its words."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import delay, flow, register
from ..engine.storage import drive, forwarded
from .array import LaneArray
from .binner import Binner
from .blocks import buffered, record
from .config import MdConfig
from .dispatcher import Dispatcher
from .feeder import Feeder
from .integrator import Integrator
from .layout import BOUNDARY_BITS, CELL_BITS, NUMBER_BITS, PASS, RUN, WORD_BITS
from .pairing import Pairing
from .passes import PLANES, SCRIPT, settings_layout
from .port import OUTGOING, READERS, REQUEST
from .prefetcher import Prefetcher
from .scanner import Scanner
from .storer import Storer
from .totals import TERM
from .walker import Walker

_MOST_SEGMENTS = 2**BOUNDARY_BITS // 2
FLAGS = ("bad_program", "too_close", "overflow", "too_fast", "escaped", "crowded", "strayed")


class Datapath(wiring.Component):
    """Does the pass `sweep` once, from its reset and `begin` until it has `ended`.

    Tables, atoms on the chip and their boundaries outlast the reset. `entry`, `add` and `count` lead to
    `Counts`, `term` to `Totals`, and the streams, `waiting` and `urgent` to the `Port`.
    """

    settings: data.View
    sweep: data.View
    planes: data.View
    script: data.View
    wipe: Signal
    begin: Signal
    ended: Signal
    progress: Signal
    flags: data.View
    entry: Signal
    add: Signal
    count: Signal
    term: data.View
    reads: list[stream.Interface]
    answers: list[stream.Interface]
    writes: stream.Interface
    outgoing: stream.Interface
    waiting: Signal
    urgent: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {
                "settings": In(settings_layout(config)),
                "sweep": In(PASS),
                "planes": In(PLANES),
                "script": In(SCRIPT),
            }
            | {"wipe": In(1), "begin": In(1), "flags": Out(data.StructLayout(dict.fromkeys(FLAGS, 1)))}
            | {"entry": Out(CELL_BITS), "count": In(NUMBER_BITS + 1), "term": Out(TERM)}
            | {
                "reads": Out(stream.Signature(REQUEST)).array(READERS),
                "answers": In(flow(WORD_BITS)).array(READERS),
            }
            | {"writes": Out(stream.Signature(REQUEST)), "outgoing": Out(stream.Signature(OUTGOING))}
            | {name: Out(1) for name in ("ended", "progress", "add", "waiting", "urgent")}
        )

    def elaborate(self, platform: Any) -> Module:
        m, config, settings = Module(), self._config, self.settings
        m.submodules.dispatcher = dispatcher = Dispatcher()
        m.submodules.array = array = LaneArray(config)
        m.submodules.feeder = feeder = Feeder(config)
        m.submodules.integrator = integrator = Integrator(config, lag=array.latency + 2 - feeder.latency)
        m.submodules.binner = binner = Binner()
        m.submodules.storer = storer = Storer()
        sweep = register(m, self.sweep, "sweep")
        m.d.comb += [block.sweep.eq(sweep) for block in (dispatcher, feeder, integrator, binner, storer)]

        self._read(m, sweep, dispatcher, feeder)
        parameters = forwarded(m, dispatcher.parameters, "parameters")
        for block in (array, integrator, binner):
            drive(m, block.parameters, parameters)
        pairing = self._pair(m, sweep, dispatcher, array, feeder)

        m.d.comb += [array.measures.eq(sweep.measures), array.wipe.eq(self.wipe), array.load.eq(feeder.load)]
        m.d.comb += [feeder.has_force.eq(array.available), array.take.eq(feeder.take_force)]
        m.d.comb += [integrator.i.eq(feeder.o), integrator.force.eq(delay(m, array.force, 2, "force"))]
        m.d.comb += [
            getattr(integrator, name).eq(settings[name])
            for name in ("friction", "seed", "still_axes", "move_limit")
        ]
        m.d.comb += [
            self.term.eq(integrator.term),
            binner.i.eq(integrator.o),
            binner.cells.eq(settings.cells),
        ]
        m.d.comb += [self.entry.eq(Mux(sweep.pairs, dispatcher.cell, binner.entry)), self.add.eq(binner.add)]
        m.d.comb += [
            dispatcher.start.eq(self.count),
            binner.count.eq(self.count),
            dispatcher.cells.eq(settings.cells),
        ]

        m.d.comb += [feeder.updated.eq(binner.o), storer.i.eq(binner.o), feeder.room.eq(storer.room)]
        m.d.comb += [
            storer.atoms.eq(settings.atoms),
            self.waiting.eq(storer.waiting),
            self.urgent.eq(storer.urgent),
        ]
        m.d.comb += [storer.motions.eq(self.planes.motions_out), storer.labels.eq(self.planes.labels_out)]
        wiring.connect(m, storer.request, wiring.flipped(self.writes))
        wiring.connect(m, storer.o, wiring.flipped(self.outgoing))

        configured = Signal.like(settings.set_size)
        m.d.sync += configured.eq(configured + parameters.valid)
        has_all = delay(m, configured == settings.set_size, config.pipelines, "has_all", reset=True)
        m.d.sync += self.ended.eq(has_all | storer.ended)
        m.d.sync += self.progress.eq(Cat(dispatcher.take, array.rows.valid, feeder.take_force[0]).any())
        flags = {
            "bad_program": dispatcher.bad_cell | storer.misplaced,
            "too_close": array.too_close,
            "overflow": array.overflow | integrator.overflow,
            "too_fast": integrator.too_fast,
            "escaped": binner.escaped,
            "crowded": pairing.crowded,
            "strayed": binner.strayed,
        }
        m.d.sync += [self.flags[name].eq(flag) for name, flag in flags.items()]
        return m

    def _read(self, m: Module, sweep: Any, dispatcher: Dispatcher, feeder: Feeder) -> None:
        """A pass with no loads reads all atoms as one run."""
        m.submodules.instructions = instructions = Prefetcher(SCRIPT, words=2)
        m.submodules.labels = labels = Prefetcher(RUN, words=1)
        m.submodules.motions = motions = Prefetcher(RUN, words=3)
        bases = (self.planes.instructions, self.planes.labels_in, self.planes.motions_in)
        for each, base, read, answers in zip(
            (instructions, labels, motions), bases, self.reads, self.answers, strict=True
        ):
            m.d.comb += each.base.eq(base)
            wiring.connect(m, each.request, wiring.flipped(read))
            drive(m, each.answers, answers)

        m.d.comb += instructions.runs.payload.eq(self.script)
        m.d.sync += instructions.runs.valid.eq(self.begin & (sweep.pairs | sweep.configures))
        m.d.comb += [dispatcher.available.eq(instructions.available), dispatcher.word.eq(instructions.word)]
        m.d.comb += instructions.take.eq(dispatcher.take)

        has_loads = register(m, sweep.pairs & ~sweep.knows_cells, "has_loads")
        first, count = dispatcher.run.p.first, dispatcher.run.p.count
        run = record(
            m, RUN, "run", first=Mux(has_loads, first, 0), count=Mux(has_loads, count, self.settings.atoms)
        )
        given = Mux(has_loads, dispatcher.run.valid, self.begin & ~sweep.configures)
        for name, reader, is_wanted in (
            ("motion_runs", motions, ~sweep.from_chip),
            ("label_runs", labels, sweep.reads_labels & (dispatcher.owned | ~has_loads)),
        ):
            valid = register(m, given & is_wanted, "valid", reset=True)
            wiring.connect(m, buffered(m, valid, run, name, depth=_MOST_SEGMENTS)[0], reader.runs)
        m.d.comb += [
            feeder.has_motion.eq(motions.available),
            motions.take.eq(feeder.take_motion),
            feeder.motion.eq(motions.word),
        ]
        m.d.comb += [
            feeder.has_label.eq(labels.available),
            labels.take.eq(feeder.take_label),
            feeder.label.eq(labels.word),
        ]

    def _pair(
        self, m: Module, sweep: Any, dispatcher: Dispatcher, array: LaneArray, feeder: Feeder
    ) -> Pairing:
        config = self._config
        m.submodules.walker = walker = Walker(config)
        m.submodules.pairing = pairing = Pairing(config)
        m.submodules.scanner = scanner = Scanner(config)
        for block in (walker, scanner):
            m.d.comb += [
                block.sweep.eq(sweep),
                block.loaded.eq(feeder.loaded),
                block.retired.eq(feeder.retired),
            ]
        drive(m, walker.boundaries, dispatcher.boundaries)
        drive(m, feeder.homes, walker.homes)
        m.d.comb += [array.fetch.valid.eq(walker.homes.valid), array.fetch.payload.eq(walker.address)]
        drive(m, feeder.atoms, array.atoms)
        drive(m, scanner.atoms, array.atoms)

        drive(m, pairing.partners, dispatcher.partners)
        drive(m, pairing.starts, walker.starts)
        m.d.comb += [
            pairing.span.eq(self.settings.span),
            dispatcher.room.eq(pairing.room),
            dispatcher.freed.eq(pairing.freed),
        ]
        rooms = []
        for name, source, sink, depth, spare in (
            ("groups", walker.groups, pairing.groups, 16, 6),
            ("tasks", pairing.tasks, scanner.tasks, 16, 11),
            ("ranges", pairing.ranges, scanner.ranges, 512, 32),
        ):
            queued, room = buffered(m, source.valid, source.payload, name, depth=depth, spare=spare)
            wiring.connect(m, queued, sink)
            rooms.append(room)
        m.d.comb += [
            walker.room.eq(rooms[0]),
            pairing.may_go.eq(rooms[1] & rooms[2]),
            scanner.room.eq(array.room),
        ]
        drive(m, array.homes, scanner.homes)
        drive(m, array.rows, scanner.rows)
        return pairing

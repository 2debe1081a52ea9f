"""Drive the filters: give them each task's home atoms, and then the rows of its ranges."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, Skid, delay, flow, named, ram, register
from .blocks import gated, reached, record
from .config import MdConfig
from .layout import HOME_BITS, PASS
from .pairing import range_layout, task_layout
from .work import OUTBOX_ATOMS, atom_layout, home_layout, row_layout

# A task's first row must not reach the filters before its last home atom has.
_ROW_DELAY = 3


class Scanner(wiring.Component):
    """Gives a home atom and a row a cycle. The next task's atoms leave while this one's rows do.

    `atoms` has each home atom once, in order, and sooner than its first task can come.
    A range waits until its atoms are `loaded`, and one that
    collects until the lanes can hand in their sums, which depends on those that are `retired`. Rows end soon
    after `room` falls.
    """

    sweep: data.View
    atoms: stream.Interface
    tasks: stream.Interface
    ranges: stream.Interface
    loaded: Signal
    retired: Signal
    room: Signal
    homes: stream.Interface
    rows: stream.Interface

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"sweep": In(PASS), "atoms": In(flow(atom_layout(config))), "room": In(1)}
            | {
                "tasks": In(stream.Signature(task_layout(config))),
                "ranges": In(stream.Signature(range_layout(config))),
            }
            | {"loaded": In(config.count_bits), "retired": In(config.count_bits)}
            | {"homes": Out(flow(home_layout(config))), "rows": Out(flow(row_layout(config)))}
        )

    def elaborate(self, platform: Any) -> Module:
        m, staged = Module(), Signal()
        self._send_homes(m, staged)
        self._send_rows(m, staged)
        return m

    def _send_homes(self, m: Module, staged: Signal) -> None:
        config, fetched = self._config, Signal(HOME_BITS)
        m.d.sync += fetched.eq(fetched + self.atoms.valid)
        tasks = self.tasks

        task: Any = Signal.like(tasks.payload, reset_less=True)
        sending, place = Signal(), Signal(config.group_bits, reset_less=True)
        number = Signal(HOME_BITS - config.group_bits)
        m.d.comb += tasks.ready.eq(~sending & ~staged)
        with m.If(sending):
            m.d.sync += [task.first.eq(task.first + 1), task.count.eq(task.count - 1), place.eq(place + 1)]
            with m.If(task.count == 1):
                m.d.sync += [sending.eq(0), staged.eq(1), number.eq(number + 1)]
        with m.Elif(~staged):
            m.d.sync += [task.eq(tasks.payload), place.eq(0), sending.eq(tasks.valid)]

        write = (self.atoms.valid, fetched, self.atoms.payload)
        atom = ram(m, 2**HOME_BITS, write=write, read=task.first, name="atoms")
        moved = Cat(
            (each + shift)[: len(each)] for each, shift in zip(atom.position, task.shift, strict=True)
        )
        address = delay(m, Cat(place, number), READ_LATENCY, "address")
        home = record(m, home_layout(config), "home", atom=Cat(moved, atom.species), address=address)
        m.d.comb += self.homes.payload.eq(home)
        m.d.comb += self.homes.valid.eq(delay(m, sending, READ_LATENCY + 1, "sent", reset=True))

    def _send_rows(self, m: Module, staged: Signal) -> None:
        config, lanes = self._config, self._config.pipelines
        reach = register(m, (self.retired + OUTBOX_ATOMS)[: config.count_bits], "reach")

        def may_begin(given: Any) -> Any:
            is_loaded = self.sweep.from_chip | given.empty | reached(self.loaded, given.end)
            return Mux(given.collects, reached(reach, given.end), is_loaded)

        m.submodules.ranges = skid = Skid(self.ranges.payload.shape())
        passed = gated(m, self.ranges, may_begin, "range")
        m.d.comb += [
            skid.i.payload.eq(passed.payload),
            skid.i.valid.eq(passed.valid),
            passed.ready.eq(skid.i.ready),
        ]

        now: Any = Signal.like(passed.payload, reset_less=True)
        active, is_last = Signal(), Signal(reset_less=True)
        task = Signal(HOME_BITS - config.group_bits, init=-1 % 2 ** (HOME_BITS - config.group_bits))
        sends = named(m, active & self.room & (staged | ~now.new_task), "sends")
        m.d.comb += skid.o.ready.eq(~active | sends & is_last)
        with m.If(sends & now.new_task):
            m.d.sync += [staged.eq(0), task.eq(task + 1)]
        with m.If(skid.o.ready):
            m.d.sync += [now.eq(skid.o.payload), active.eq(skid.o.valid)]
            m.d.sync += is_last.eq(skid.o.p.empty | (skid.o.p.more == 0))
        with m.Elif(sends):
            m.d.sync += [now.row.eq(now.row + 1), now.more.eq(now.more - 1), is_last.eq(now.more == 1)]
            m.d.sync += [now.first_lane.eq(0), now.new_task.eq(0)]
            m.d.sync += now.lead.eq(Mux(now.lead[4:6].any() & ~now.lead[-1], now.lead, now.lead + lanes))

        sent, was_last = register(m, now, "sent"), register(m, is_last, "was_last")
        valid = register(m, sends, "valid", reset=True)
        chosen = Cat(
            (sent.first_lane <= lane) & (~was_last | (sent.last_lane >= lane)) & ~sent.empty
            for lane in range(lanes)
        )
        row = record(
            m,
            row_layout(config),
            "row",
            row=sent.row,
            lanes=chosen,
            lead=sent.lead,
            homes=sent.homes,
            task=task,
            new_task=sent.new_task,
            collects=sent.collects,
            ends_group=sent.collects & was_last,
        )
        m.d.comb += self.rows.payload.eq(delay(m, row, _ROW_DELAY - 1, "row"))
        m.d.comb += self.rows.valid.eq(delay(m, valid, _ROW_DELAY, "valid", reset=True))

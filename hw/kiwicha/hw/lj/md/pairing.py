"""Turn each group of home atoms and its segment's partners into work for the filters."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, Stages, Timed, flow, less, named, ram, register
from .blocks import record
from .config import MdConfig
from .layout import BOUNDARY_BITS, HOME_BITS, PARTNER, PARTNER_BITS, SEGMENT_BITS, VECTOR
from .walker import group_layout

MOST_PARTNERS = 2**PARTNER_BITS - 16


def task_layout(config: MdConfig) -> data.StructLayout:
    """A group of home atoms under one shift."""
    return data.StructLayout({"shift": VECTOR, "first": HOME_BITS, "count": config.group_bits + 1})


def range_layout(config: MdConfig) -> data.StructLayout:
    """Atoms from `first_lane` of `row` to `last_lane` of the row `more` later, which is before `end`.

    The row's first atom comes `lead` places after the first of `homes` home atoms, or further. A range
    that `collects` is the group itself, and ends its work.
    """
    return data.StructLayout(
        {"row": config.row_bits, "more": config.row_bits + 1, "end": config.count_bits}
        | {"first_lane": config.lane_bits, "last_lane": config.lane_bits, "lead": signed(7)}
        | {"homes": config.group_bits + 1, "new_task": 1, "collects": 1, "empty": 1}
    )


class Pairing(wiring.Component):
    """Keeps the `partners`, and goes through a segment's list once for each of its `groups`.

    A partner takes a cycle. One that has cells near the group gives a range, and the first such under each
    shift gives a task too. `starts` has the address of each boundary, and `freed` counts those that are done
    with. Both outputs end soon after `may_go` falls. `crowded` says that a list ran out before its groups.
    """

    span: Signal
    partners: stream.Interface
    room: Signal
    starts: stream.Interface
    groups: stream.Interface
    may_go: Signal
    tasks: stream.Interface
    ranges: stream.Interface
    freed: Signal
    crowded: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"span": In(SEGMENT_BITS + 1), "partners": In(flow(PARTNER)), "room": Out(1), "may_go": In(1)}
            | {"starts": In(flow(config.count_bits)), "groups": In(stream.Signature(group_layout(config)))}
            | {"tasks": Out(flow(task_layout(config))), "ranges": Out(flow(range_layout(config)))}
            | {"freed": Out(BOUNDARY_BITS + 2), "crowded": Out(1)}
        )

    def elaborate(self, platform: Any) -> Module:
        m, s = Module(), Stages()
        partner, group, meets, collects = self._replay(m)
        first, count = s.wire(group.first, name="first"), s.wire(group.count, name="count")
        collecting = s.wire(collects, name="collects", reset=True)
        meets_itself = s.wire(partner.meets_itself | collects, name="meets_itself")
        low, high, is_near, new_task = self._clamp(m, s, partner, group, meets, first, count)

        # A range that collects is the group itself. No other needs the atoms before the group.
        low = s.register(Mux(collecting.now, 0, low.now - first.now), signed(len(first)), name="low")
        high = s.register(
            Mux(collecting.now, count.now, high.now - first.now), signed(len(first)), name="high"
        )
        s.advance()

        low = s.register(Mux(low.now[-1], 0, low.now), signed(len(first)), name="low")
        s.advance()

        empty = s.register(~less(low.now, high.now), name="empty")
        start, end = (s.register(each.now + first.now, len(first), name="address") for each in (low, high))
        s.advance()

        self._describe(m, s, low, start, end, meets_itself)
        out = self.ranges
        m.d.comb += [out.p.homes.eq(count.now), out.p.new_task.eq(new_task.now), out.p.empty.eq(empty.now)]
        m.d.comb += out.p.collects.eq(collecting.now)
        m.d.comb += out.valid.eq(collecting.now | new_task.now | is_near.now & ~empty.now)
        return s.module(m)

    def _replay(self, m: Module) -> tuple[Any, Any, Signal, Signal]:
        """A partner and a group, whether they are to meet, and whether the group is to be collected."""
        given, bits = self.partners, PARTNER_BITS
        tail, mark, at = (Signal(bits + 1, name=name) for name in ("tail", "mark", "at"))
        m.d.sync += tail.eq(tail + given.valid)
        m.d.sync += self.room.eq(register(m, (tail - mark)[: bits + 1], "level") < MOST_PARTNERS)
        partner = ram(
            m, 2**bits, write=(given.valid, tail[:bits], given.payload), read=at[:bits], name="partners"
        )

        group: Any = Signal(group_layout(self._config), reset_less=True)
        held, reading, ended, ends_segment = Signal(), Signal(READ_LATENCY), Signal(), Signal()
        meets = reading[-1]
        ends = named(m, meets & partner.ends_group, "ends")
        reads = named(m, held & ~ended & self.may_go & (at != tail), "reads")
        m.d.sync += [
            reading.eq(Mux(ends, 0, Cat(reads, reading))),
            ended.eq(ends),
            at.eq(Mux(ended, mark, at + reads)),
        ]
        m.d.sync += [
            mark.eq(mark + (meets & (group.final | ~partner.repeats))),
            ends_segment.eq(partner.ends_segment),
        ]
        m.d.sync += self.crowded.eq(ends & partner.ends_segment & ~partner.repeats & ~group.final)

        # After the final group, what is left of a list that was written out meets no atoms.
        stays = group.final & ~ends_segment
        m.d.comb += self.groups.ready.eq(~held | ended & ~stays)
        with m.If(self.groups.ready):
            m.d.sync += [group.eq(self.groups.payload), held.eq(self.groups.valid)]
        with m.Elif(ended):
            m.d.sync += group.count.eq(0)
        with m.If(ended & group.final & ends_segment):
            m.d.sync += self.freed.eq(group.boundary)
        has_atoms = group.count.any()
        return partner, group, named(m, meets & has_atoms, "meets"), named(m, ended & has_atoms, "collects")

    def _clamp(
        self, m: Module, s: Stages, partner: Any, group: Any, meets: Signal, first: Timed, count: Timed
    ) -> tuple[Timed, Timed, Timed, Timed]:
        """The addresses between which the near cells lie, whether there are any, and if they begin a task."""
        given = {
            name: s.wire(partner[name], name=name) for name in ("shift", "boundary", "cells", "new_shift")
        }
        meeting, cells = s.wire(meets, name="meets", reset=True), given["cells"]
        low, high = (s.register(cell + partner.offset, name="cell") for cell in (group.low, group.high))
        s.advance()

        high = s.register(high.now + self.span, name="high")
        s.advance()

        is_near = s.register(
            meeting.now & less(low.now, cells.now) & ~high.now[-1] & high.now.any(),
            name="is_near",
            reset=True,
        )
        low = s.register(Mux(low.now[-1], 0, low.now), SEGMENT_BITS, name="low")
        high = s.register(Mux(less(cells.now, high.now), cells.now, high.now), SEGMENT_BITS, name="high")
        s.advance()

        pending = Signal()
        is_new = pending | meeting.now & given["new_shift"].now
        m.d.sync += pending.eq(is_new & ~is_near.now)
        new_task = s.wire(is_new & is_near.now, name="new_task", reset=True)
        task = record(
            m, self.tasks.payload.shape(), "task", shift=given["shift"].now, first=first.now, count=count.now
        )
        m.d.comb += self.tasks.payload.eq(task)
        m.d.sync += self.tasks.valid.eq(new_task.now)
        places = [
            s.register(given["boundary"].now + each.now, BOUNDARY_BITS, name="place") for each in (low, high)
        ]
        s.advance()

        tail = Signal(BOUNDARY_BITS)
        m.d.sync += tail.eq(tail + self.starts.valid)
        write = (self.starts.valid, tail, self.starts.payload)
        low, high = (
            s.ram(2**BOUNDARY_BITS, write=write, read=place.now, name=f"starts_{at}")
            for at, place in enumerate(places)
        )
        s.advance(READ_LATENCY)
        return low, high, is_near, new_task

    def _describe(
        self, m: Module, s: Stages, low: Timed, start: Timed, end: Timed, meets_itself: Timed
    ) -> None:
        """From addresses to rows. `low` is the start, counted from the first home atom."""
        config, out, bits = self._config, self.ranges.payload, self._config.lane_bits
        last = s.register(end.now - 1, len(end), name="last")
        # Any lead past the last home atom is as good as another.
        lead = s.register(Mux(low.now[5:].any(), 32, low.now[:5]) + meets_itself.now, name="lead")
        s.advance()

        more = s.register(last.now[bits:] - start.now[bits:], name="more")
        lead = s.register(lead.now - Cat(start.now[:bits], Const(0, 1)), signed(7), name="lead")
        s.advance()

        m.d.comb += [
            out.row.eq(start.now[bits : config.address_bits]),
            out.more.eq(more.now),
            out.end.eq(end.now),
        ]
        m.d.comb += [
            out.first_lane.eq(start.now[:bits]),
            out.last_lane.eq(last.now[:bits]),
            out.lead.eq(lead.now),
        ]

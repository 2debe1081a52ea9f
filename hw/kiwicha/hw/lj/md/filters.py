"""The filters of all lanes. They lie together, since they share the home atoms."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import READ_LATENCY, delay, flow, ram, register
from ..engine.filters import FILTER_LATENCY, coarse, may_be_near
from .blocks import joined, record
from .config import MdConfig
from .layout import POINT
from .work import entry_layout, home_layout, load_layout, row_layout


class Filters(wiring.Component):
    """Tests a row of atoms, one in each lane, against all home atoms of a task in a cycle.

    `o[lane]` gives that lane's atom if it may be near a home atom that came before it, and the end of each
    group. `homes` wait behind those in use, until a row begins a new task. Never stalls.
    """

    load: data.View
    homes: stream.Interface
    i: stream.Interface
    o: list[stream.Interface]

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        super().__init__(
            {"load": In(load_layout(config)), "homes": In(flow(home_layout(config)))}
            | {
                "i": In(flow(row_layout(config))),
                "o": Out(flow(entry_layout(config))).array(config.pipelines),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, config, row = Module(), self._config, self.i.payload
        lanes, places, latency = config.pipelines, range(config.filters), READ_LATENCY + FILTER_LATENCY
        homes = self._homes(m)

        # The atom in the lane l comes `lead` + l places after the first home atom.
        early = delay(m, row, latency - 1, "early")
        ordered = {
            gap: register(m, Mux(early.collects, early.lead == gap + 1, early.lead > gap), "ordered")
            for gap in range(1 - lanes, config.filters)
        }
        present = [register(m, early.homes > place, "present") for place in places]
        late, valid = register(m, early, "late"), delay(m, self.i.valid, latency + 1, "valid", reset=True)
        about = {name: register(m, late[name], name) for name in ("row", "task", "collects", "ends_group")}
        about["last_home"] = register(m, late.homes - 1, "last_home")

        for lane, (atom, out) in enumerate(zip(self._atoms(m), self.o, strict=True)):
            m.submodules[f"lane_{lane}"] = bank = Module()
            passed = (may_be_near(bank, home, atom, config.filter_bits) | late.collects for home in homes)
            near = Cat(each & ordered[place - lane] & present[place] for place, each in enumerate(passed))
            near, chosen = register(m, near, "near"), register(m, late.lanes[lane], "chosen")
            m.d.comb += out.payload.eq(record(m, entry_layout(config), "entry", near=near, **about))
            m.d.sync += out.valid.eq(valid & (chosen & near.any() | about["ends_group"]))
        return m

    def _homes(self, m: Module) -> list[Signal]:
        config, given = self._config, self.homes
        atom = register(
            m, Cat(coarse(m, each, POINT, config.filter_bits) for each in given.p.atom.position), "home"
        )
        place = register(m, given.p.address[: config.group_bits], "place")
        arrives = register(m, given.valid, "arrives", reset=True)
        swaps = register(m, self.i.valid & self.i.p.new_task, "swaps")
        homes = []
        for each in range(config.filters):
            waiting, home = (
                Signal.like(atom, name=f"{name}_{each}", reset_less=True) for name in ("waiting", "home")
            )
            with m.If(register(m, arrives & (place == each), "takes")):
                m.d.sync += waiting.eq(atom)
            with m.If(swaps):
                m.d.sync += home.eq(waiting)
            homes.append(home)
        return homes

    def _atoms(self, m: Module) -> list[Signal]:
        """Each lane's atom in the row."""
        config, load = self._config, self.load
        third = register(m, load.turn[2], "third", reset=True)
        atom = Cat(joined(m, third, coarse(m, load.position, POINT, config.filter_bits), "atom"))
        address = register(m, load.address, "address")
        row = register(m, address[config.lane_bits :], "row")
        return [
            ram(
                m,
                2**config.row_bits,
                write=(register(m, third & (address[: config.lane_bits] == lane), "writes"), row, atom),
                read=self.i.p.row,
                name=f"atoms_{lane}",
            )
            for lane in range(config.pipelines)
        ]

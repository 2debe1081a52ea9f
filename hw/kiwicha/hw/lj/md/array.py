"""The filters and the lanes: from rows and home atoms to each home atom's whole force."""

from typing import Any

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...pipeline import adder_tree, delay, flow, register
from ..engine.storage import drive, forwarded
from ..table.layout import WRITE
from .blocks import stock
from .config import MdConfig
from .filters import Filters
from .lane import Lane
from .layout import SUM_BITS
from .work import OUTBOX_WORDS, atom_layout, home_layout, load_layout, row_layout


class LaneArray(wiring.Component):
    """Shares the atoms of `load` out among the lanes, and sums their parts of each home atom's force.

    `atoms` answers each `fetch`. While a home atom's force is `available`, `take` may be high for its three
    axes, which are in `force` `latency` cycles later. `rows` must pause soon after `room` falls.
    """

    parameters: stream.Interface
    measures: Signal
    wipe: Signal
    load: data.View
    homes: stream.Interface
    rows: stream.Interface
    room: Signal
    fetch: stream.Interface
    atoms: stream.Interface
    available: Signal
    take: Signal
    force: Signal
    too_close: Signal
    overflow: Signal

    def __init__(self, config: MdConfig) -> None:
        self._config = config
        self.latency = Lane.share_latency + config.lane_bits + 1
        super().__init__(
            {"parameters": In(flow(WRITE)), "measures": In(2), "wipe": In(1), "load": In(load_layout(config))}
            | {"homes": In(flow(home_layout(config))), "rows": In(flow(row_layout(config)))}
            | {"fetch": In(flow(config.address_bits)), "atoms": Out(flow(atom_layout(config)))}
            | {"take": In(3), "force": Out(signed(SUM_BITS + config.lane_bits))}
            | {name: Out(1) for name in ("room", "available", "too_close", "overflow")}
        )

    def elaborate(self, platform: Any) -> Module:
        m, config = Module(), self._config
        m.submodules.filters = filters = Filters(config)
        m.d.comb += filters.load.eq(self.load)
        drive(m, filters.homes, self.homes)
        drive(m, filters.i, self.rows)

        address = Signal(range(OUTBOX_WORDS))
        m.d.sync += address.eq(address + self.take.any())
        lanes, parameters = [Lane(config, number) for number in range(config.pipelines)], self.parameters
        for number, lane in enumerate(lanes):
            m.submodules[f"lane_{number}"] = lane
            # Parameters are in no hurry, so they pass from lane to lane.
            parameters = forwarded(m, parameters, "parameters")
            for sink, source in (
                (lane.parameters, parameters),
                (lane.homes, self.homes),
                (lane.fetch, self.fetch),
            ):
                drive(m, sink, source)
            drive(m, lane.i, filters.o[number])
            m.d.comb += [lane.measures.eq(self.measures), lane.wipe.eq(self.wipe), lane.load.eq(self.load)]
            m.d.comb += lane.address.eq(address)

        fetched = [lane.atom.as_value() for lane in lanes]
        fours = [register(m, _either(fetched[at : at + 4]), "fetched") for at in range(0, len(lanes), 4)]
        m.d.comb += self.atoms.payload.eq(register(m, _either(fours), "atom"))
        m.d.comb += self.atoms.valid.eq(
            delay(m, self.fetch.valid, Lane.fetch_latency + 2, "fetched", reset=True)
        )

        m.d.comb += self.force.eq(register(m, adder_tree(m, [lane.share for lane in lanes]), "force"))
        stocks = [
            stock(m, register(m, lane.left, reset=True), self.take[0], OUTBOX_WORDS // 3, "sums")
            for lane in lanes
        ]
        m.d.comb += self.available.eq(Cat(stocks).all())
        m.d.sync += self.room.eq(Cat(lane.room for lane in lanes).all())
        m.d.sync += [self.too_close.eq(Cat(lane.too_close for lane in lanes).any())]
        m.d.sync += [self.overflow.eq(Cat(lane.overflow for lane in lanes).any())]
        return m


def _either(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values[0] | _either(values[1:])

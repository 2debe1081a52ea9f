"""The pair pipeline in the paper's formats, with its tables of parameters."""

from collections.abc import Sequence

from amaranth import Cat, Mux, Shape, signed

from ...arith.floating import binary32, binary64
from ...pipeline import READ_LATENCY, Stages, Timed
from ..table.loaded import LoadedPipeline
from . import fixed_point, floating_point
from .config import EngineConfig
from .layout import PARAMETERS, force_layout, parameter_layout, tally_layout


class PairPipeline(LoadedPipeline):
    """From a neighbour's distance `x`, `y`, `z` and the two `species`, the `force` on it and a `tally`.

    Both are zero in an idle cycle and outside the cutoff. A pair too close for the format only says so.
    One pair a cycle; it never stalls. The stream `writes` loads the tables.
    """

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        operands = dict.fromkeys("xyz", signed(config.precision.difference_bits))
        super().__init__(
            parameter_layout(config), {**operands, "species": 2 * config.species_bits}, self._datapath
        )

    def _datapath(self, s: Stages, *, species: Timed, **apart: Timed) -> dict[str, Timed]:
        config, precision = self._config, self._config.precision
        fmt = {"binary32": binary32, "binary64": binary64}.get(config.format)

        def parameter(name: str) -> Timed:
            bits = Shape.cast(fmt).width if fmt else fixed_point.PARAMETER_BITS[name]
            given = self.writes
            chosen = given.valid & (given.p.word == PARAMETERS.index(name))
            write = chosen, given.p.pair, given.p.value[:bits]
            with s.earlier(READ_LATENCY):
                return s.ram(config.species**2, write=write, read=species.now, name=name)

        def table(entries: Sequence[int], index: Timed) -> Timed:
            entry = s.rom(max(entries).bit_length(), entries, read=index.now, name="powers")
            s.start_after(entry)
            return entry

        distances = list(apart.values())
        if fmt:
            terms = floating_point.pair_terms(s, precision, distances, parameter, fmt.flushing())
        else:
            terms = fixed_point.pair_terms(s, precision, distances, parameter, table)

        inside = s.wire(self._valid.now & terms["inside"].now)
        too_close = s.wire(inside.now & terms["too_close"].now)
        counts = s.wire(inside.now & ~terms["too_close"].now)
        energy = s.wire(terms["energy"].now, signed(precision.energy_bits))
        force = Cat(Mux(counts.now, Cat(each.now for each in terms["forces"]), 0), too_close.now)
        tally = Cat(Mux(counts.now, energy.now.as_unsigned(), 0), inside.now, too_close.now)
        return {
            "force": s.register(force, force_layout(precision.force_bits), name="force"),
            "tally": s.register(tally, tally_layout(config), name="tally"),
        }

"""What lies in memory, and what passes between the engine's blocks."""

from typing import Any

from amaranth import Value, signed
from amaranth.lib import data

from ...pipeline import tree_latency
from ..table.layout import WRITE
from .config import CHARGE_BITS, EngineConfig

NOTHING, HOMES, SCAN, RETIRE = range(4)
"""Operations. `HOMES` deals atoms to the pipelines, `SCAN` pairs these with the later atoms of a run, and
`RETIRE` writes out the forces on the oldest atoms, which frees their places."""

COMMAND = data.StructLayout({"first": 15, "last": 15, "operation": 2})
"""`first` and `last` count from the oldest atom that is not retired."""

RESULT = data.StructLayout({"too_close": 1, "overflow": 1, "force": signed(62)})
"""One component of the force on an atom."""

PARAMETERS = ("cutoff", "epsilon", "sigma", "shift", "slope")
"""The words that two species share, by their number in `parameter_address`."""


def atom_layout(config: EngineConfig, bits: int) -> data.StructLayout:
    """Pairs of the same `molecule` are excluded, unless that is 0."""
    fields: dict[str, Any] = {"position": data.ArrayLayout(bits, 3), "species": config.species_bits}
    if config.has_tables:
        fields |= {"molecule": config.molecule_bits, "charge": signed(CHARGE_BITS)}
    return data.StructLayout(fields)


def tag_of(atom: Any) -> Value:
    """All of an atom but its position."""
    return Value.cast(atom)[len(Value.cast(atom.position)) :]


def load_layout(config: EngineConfig) -> data.StructLayout:
    """Atoms on their way into the cell memories. `address` is that of the first."""
    atom = atom_layout(config, config.precision.coordinate_bits)
    return data.StructLayout(
        {"atoms": data.ArrayLayout(atom, config.atoms_in), "address": config.address_bits}
    )


def parameter_layout(config: EngineConfig) -> data.StructLayout:
    if config.has_tables:
        return WRITE
    return data.StructLayout({"value": 64, "pair": 2 * config.species_bits, "word": 3})


def span_layout(config: EngineConfig) -> data.StructLayout:
    """A command that is in range. `first` and `last` count all atoms that have been loaded since reset."""
    return data.StructLayout({"operation": 2, "first": config.index_bits, "last": config.index_bits})


def step_layout(config: EngineConfig) -> data.StructLayout:
    """One cycle of the filter banks.

    `HOMES`: the atom `index` goes to the pipeline marked in `lanes`, and `fresh` first dismisses all home
    atoms. `SCAN`: the `columns` of the row that holds `index`. `RETIRE`: all atoms before `index`.
    """
    return data.StructLayout(
        {"operation": 2, "index": config.index_bits, "columns": config.filters}
        | {"lanes": config.pipelines, "fresh": 1}
    )


def work_layout(config: EngineConfig) -> data.StructLayout:
    """A step for one pipeline. Only the `columns` that passed its filters remain."""
    return data.StructLayout({"operation": 2, "index": config.address_bits + 1, "columns": config.filters})


def slot_layout(config: EngineConfig) -> data.StructLayout:
    """One cycle of a pipeline: a new home atom, one of its neighbours, or a retirement."""
    return data.StructLayout({"operation": 2, "index": config.address_bits + 1})


def force_layout(bits: int, axes: int = 3) -> data.StructLayout:
    """A force, and whether it misses a pair that was too close, or has left its range."""
    return data.StructLayout({"force": data.ArrayLayout(signed(bits), axes), "too_close": 1, "overflow": 1})


def share_layout(config: EngineConfig) -> data.ArrayLayout:
    """What one pipeline adds to the results of one cycle."""
    return data.ArrayLayout(force_layout(config.precision.sum_bits, config.axes_out), config.atoms_out)


def joined_bits(config: EngineConfig) -> int:
    """Of a force once the shares of all pipelines are added up."""
    return config.precision.sum_bits + tree_latency(config.pipelines)


def joined_layout(config: EngineConfig) -> data.ArrayLayout:
    return data.ArrayLayout(force_layout(joined_bits(config), config.axes_out), config.atoms_out)


def tally_layout(config: EngineConfig) -> data.StructLayout:
    """What one cycle of a pipeline adds to the totals."""
    energy = signed(config.precision.energy_bits)
    coulomb = {"coulomb": energy} if config.has_tables else {}
    return data.StructLayout({"energy": energy, "inside": 1, "too_close": 1, **coulomb})

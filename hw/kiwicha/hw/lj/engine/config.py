"""The configuration of `lj-engine`, and the widths that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ...bus.port import PortConfig
from ...parameters import powers_of_two
from ..config import FORMATS as PAIR_FORMATS
from ..table.layout import MOST_ROWS

FORMATS = (*PAIR_FORMATS, "table")
CHARGE_BITS = 18
TAG_BITS = 32
"""In `table`, an atom's species, molecule and charge share one word."""

BLOCK = 32
"""Atoms, commands and results move in blocks of this many."""


@dataclass(frozen=True)
class Precision:
    """A format's fixed-point numbers. Each `_fraction` counts the bits after the point."""

    position_fraction: int
    force_fraction: int
    energy_fraction: int
    energy_bits: int
    total_bits: int
    """Of the energy and of each virial component, summed over a job."""
    coordinate_stride: int
    """Bits from one coordinate of an atom's record to the next."""
    record_bits: int
    cutoff_bits: int = 8
    """Positions go from 0 to 2 to this power, in cutoffs."""
    wrap_bits: int = 6
    """Pipelines keep them modulo 2 to this power."""
    whole_force_bits: int = 21

    @property
    def coordinate_bits(self) -> int:
        return self.position_fraction + self.cutoff_bits

    @property
    def difference_bits(self) -> int:
        return self.position_fraction + self.wrap_bits

    @property
    def force_bits(self) -> int:
        """Of one pair's force along one axis, sign included."""
        return self.force_fraction + self.whole_force_bits

    @property
    def sum_bits(self) -> int:
        """Of the force on an atom, in one pipeline."""
        return self.force_bits + 2


_PRECISIONS = {
    "fixed": Precision(26, 24, 30, 44, 96, 40, 128),
    "binary32": Precision(26, 24, 32, 50, 96, 40, 128),
    "binary64": Precision(44, 35, 44, 62, 128, 64, 256),
    "table": Precision(26, 18, 5, 44, 96, 32, 128, cutoff_bits=6, wrap_bits=5, whole_force_bits=15),
}


@dataclass(frozen=True, kw_only=True)
class EngineConfig(PortConfig):
    """What `EngineCore` is built from. Only `format` and `table_rows` change a result."""

    format: str = "fixed"
    """Of the pairs' arithmetic: `fixed`, `binary32`, `binary64` or `table`."""
    pipelines: int = 0
    """Pairs that can be computed in a cycle. 0 stands for 3, or in `table` for 4: all that an ECP5 holds."""
    filters: int = 16
    """Atoms that are tested in a cycle for being near, for each pipeline."""
    filter_bits: int = 5
    """A filter measures each axis in steps of the cutoff over ``2**filter_bits``."""
    capacity: int = 2048
    """Atoms on the chip."""
    species: int = 8
    """Kinds of atom, each pair of which has its own parameters."""
    table_rows: int = 1024
    """In `table`, for the curves of all pairs of species together."""
    memory_bits: int = 64
    """Width of the memory port."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "small": {},
        "large": {"pipelines": 8, "filters": 32, "filter_bits": 6, "capacity": 4096, "memory_bits": 512},
        "board": {"pipelines": 1, "filters": 8, "capacity": 1024},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("format", FORMATS)
        if self.pipelines == 0:
            object.__setattr__(self, "pipelines", 4 if self.has_tables else 3)
        self._require("pipelines", range(1, 17))
        self._require("filters", (4, 8, 16, 32))
        self._require("filter_bits", range(3, 7))
        self._require("capacity", [2**bits for bits in range(7, 15)])
        self._require("species", (8, 16, 32))
        self._require("table_rows", powers_of_two(256, MOST_ROWS))
        self._require("memory_bits", (64, 128, 256, 512))

    @property
    def precision(self) -> Precision:
        """The fixed-point numbers that go with `format`."""
        return _PRECISIONS[self.format]

    @property
    def has_tables(self) -> bool:
        return self.format == "table"

    @property
    def window(self) -> int:
        """Commands reach this many atoms, from the oldest that is not retired."""
        return self.capacity - BLOCK

    @property
    def address_bits(self) -> int:
        """Of an atom's place on the chip."""
        return self.capacity.bit_length() - 1

    @property
    def index_bits(self) -> int:
        """An atom's address, and two more bits that tell which of two atoms came first."""
        return self.address_bits + 2

    @property
    def species_bits(self) -> int:
        """Of the number of a species."""
        return self.species.bit_length() - 1

    @property
    def molecule_bits(self) -> int:
        """Of the number that the atoms of a molecule share."""
        return TAG_BITS - CHARGE_BITS - self.species_bits

    @property
    def atoms_in(self) -> int:
        """Atoms that are loaded at once."""
        return max(1, self.memory_bits // self.precision.record_bits)

    @property
    def atoms_out(self) -> int:
        """Atoms whose forces leave at once."""
        return max(1, self.memory_bits // 256)

    @property
    def axes_out(self) -> int:
        """Components of an atom's force that leave in one cycle."""
        return 3 if self.memory_bits >= 256 else 1

    @property
    def result_bytes(self) -> int:
        """Of an atom's force: three 64-bit words, and on a wide port a fourth that is zero."""
        return 32 if self.axes_out == 3 else 24

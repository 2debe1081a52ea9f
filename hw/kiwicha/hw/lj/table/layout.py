"""The words of a potential's tables, and the sizes of a pipeline that reads them.

Lengths are in the longest cutoff. A table covers r squared in `OCTAVES` octaves, from 1 downwards. Each
octave is split into as many rows as its curve needs, and a row is a parabola in r squared.
"""

from dataclasses import dataclass

from amaranth import signed
from amaranth.lib import data

from ...parameters import powers_of_two, require_among, require_whole

OCTAVES = 16
"""The last reaches down to 0, and has one constant row."""
SQUARE_BITS = 36
"""Of r squared, all after the point."""
MANTISSA_BITS = 20
"""Of r squared, below its leading one."""
MOST_SPLIT = 7
SHARE_BITS = 16
"""Of the place within a row."""

LIMITS = data.StructLayout({"cutoff": 30, "floor": 16})
"""The top bits of r squared. A pair is inside below `cutoff`, and too close below `floor`."""
OCTAVE = data.StructLayout({"split": MOST_SPLIT.bit_length(), "first_row": 14})
"""The octave has ``2**split`` rows. Those outside the limits need not exist, so `first_row` may wrap."""
MOST_ROWS = 2 ** OCTAVE["first_row"].width
ROW = data.StructLayout({"value": signed(20), "slope": signed(17), "bend": signed(12), "exponent": 5})
"""``(value + 2 * slope * t + 4 * bend * t**2) * 2**exponent``, where t goes from -1/2 to 1/2."""

LIMITS_PART, OCTAVE_PART, FORCE_PART, ENERGY_PART = range(4)
WRITE = data.StructLayout({"word": ROW.size, "index": 16, "part": 3})
"""`index` is a table for its limits, ``table * OCTAVES + octave`` for an octave, or else a row.

A force's row holds -U'(r) / r in quarters of the force's step, and an energy's row holds U in eighths of its
own. Where a pipeline has a second set of tables, their parts are 4 to 7.
"""

EXPONENT_STEP = 2
"""`TablePipeline` shifts by multiples of this, which halves its shifters."""


@dataclass(frozen=True, kw_only=True)
class TableShape:
    """The sizes of a `TablePipeline`."""

    tables: int = 4
    """Curves that can be loaded at once."""
    rows: int = 256
    """For all tables together. One curve takes 100 to 250."""
    force_bits: int = 26
    """Of a force along one axis, or an energy, sign included."""
    distance_bits: int = 24
    """Of a distance along one axis, sign included."""

    position_fraction = 22
    """A distance's bits after the point."""

    def __post_init__(self) -> None:
        require_whole("tables", self.tables, 1, 1024)
        require_among("rows", self.rows, powers_of_two(64, MOST_ROWS))
        require_whole("force_bits", self.force_bits, 20, 36)
        require_whole("distance_bits", self.distance_bits, self.position_fraction + 1, 32)

    @property
    def most_exponent(self) -> int:
        """Of a row. It lets a force fill `force_bits` from half the cutoff on."""
        return (self.force_bits - 16) // EXPONENT_STEP * EXPONENT_STEP

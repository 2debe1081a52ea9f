"""The registers of `lj-md`."""

from ...bus import Access, Field, Register, RegisterTable, control_table
from ..config import BUS_ERRORS
from ..engine.registers import TOTALS
from .config import MdConfig
from .layout import CELL_BITS, NUMBER_BITS

REPORTED = (*TOTALS, "kinetic")
STEP_BITS = 28
FRICTION_BITS = 18

_SETTINGS = (
    ("atoms", "Atoms in the job", NUMBER_BITS + 1),
    ("steps", "Steps to take; with 0, the job only measures", STEP_BITS),
    ("first_step", "The number of the first, which picks the thermostat's noise", 32),
    ("source", "Byte address of the array of atoms that the job starts from", 32),
    ("results", "Byte address of the array that it leaves", 32),
    ("bins", "Byte address of room for two sets of cells", 32),
    ("program", "Byte address of the instructions", 32),
    ("program_pages", "Pages of 32 instructions", 16),
    ("cells", "Cells in the grid", CELL_BITS + 1),
    ("depth", "Blocks of 32 atoms in a cell", 4),
    ("move_limit", "The furthest that an atom may go in a step, along x, y or z", 24),
    ("friction", "The share of each momentum that the thermostat takes in a step, times 2^18", FRICTION_BITS),
    ("seed", "Of the thermostat's noise", 32),
    ("still_axes", "A bit for each of x, y and z that the thermostat leaves alone, as in a plane", 3),
)
SETTINGS = tuple(name for name, _, _ in _SETTINGS)
"""The registers that describe a job."""

FAULTS = (
    Field("bad_setting", "A bank is not aligned to 512 bytes or passes 4 GiB, or a size is out of range"),
    *BUS_ERRORS,
    Field("bad_program", "An instruction or an atom's number was out of range"),
    Field("too_close", "A pair was too close for the format"),
    Field("overflow", "A force, a momentum or a total left its range"),
    Field("too_fast", "An atom would go further in one step than `move_limit`"),
    Field("escaped", "An atom left the grid of cells"),
    Field("cell_full", "A cell had more atoms than its blocks hold"),
    Field("crowded", "A pairing reached over more atoms than the chip holds"),
)
"""Each of these ends a job."""


def md_registers(config: MdConfig) -> RegisterTable:
    parameter = (
        Field("first", "One species, or an axis", 8),
        Field("second", "The other species, or a field of the axis", 8),
        Field("word", "0 to 4 as in `lj-engine`, 5 drift, 6 noise, 7 axis", 3),
    )
    total = (
        Field("word", "Which 32 of its 96 bits", 2),
        Field("total", f"From 0: {', '.join(REPORTED)}", 3),
        Field("at_start", "Of the state that the job started from, not the one that it left"),
    )
    setting, reading = Access.READ_WRITE, Access.READ
    return control_table(
        identity=b"LJM1",
        fingerprint=config.fingerprint,
        errors=(*FAULTS, Field("parameter_while_busy", "A parameter came during a job, and was ignored")),
        registers=(
            *(
                Register(0x40 + 4 * index, name, setting, doc, width=width)
                for index, (name, doc, width) in enumerate(_SETTINGS)
            ),
            Register(0x80, "parameter_low", setting, "A parameter, bits 31:0"),
            Register(0x84, "parameter_high", setting, "A parameter, bits 63:32"),
            Register(0x88, "parameter_address", setting, "Writing this stores the parameter", parameter),
            Register(0x8C, "total_address", setting, "Chooses what `total` shows", total),
            Register(0x90, "total", reading, "A word of a signed total"),
            Register(0x94, "steps_done", reading, "Steps that ended with no fault", width=STEP_BITS),
            Register(0x98, "rebinnings", reading, "How often the job binned anew", width=STEP_BITS),
        ),
    )

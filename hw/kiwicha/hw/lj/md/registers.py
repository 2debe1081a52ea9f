"""The registers of `lj-md`."""

from ...bus import Access, Field, Register, RegisterTable, control_table
from ..config import BUS_ERRORS
from .config import MdConfig
from .layout import CELL_BITS, NUMBER_BITS, POINT, SEGMENT_BITS

STEP_BITS = 28
FRICTION_BITS = 18
INSTRUCTION_BITS = 22
BANK_ALIGNMENT = 512

_SETTINGS = (
    ("atoms", "Atoms in the job", NUMBER_BITS + 1),
    ("steps", "Steps to take; with 0, the job only measures", STEP_BITS),
    ("first_step", "The number of the first, which picks the thermostat's noise", 32),
    ("source", "Byte address of the bank of atoms that the job starts from", 32),
    ("results", "Byte address of the bank that it leaves", 32),
    ("spare", "Byte address of two more banks, for its own use", 32),
    ("program", "Byte address of the instructions", 32),
    ("instructions", "How many there are", INSTRUCTION_BITS),
    ("cells", "Cells in the grid", CELL_BITS),
    ("span", "Cells of a partner that the atoms of one cell meet", SEGMENT_BITS + 1),
    ("move_limit", "The furthest that an atom may go in a step, along x, y or z", POINT - 2),
    ("friction", "The share of each momentum that the thermostat takes in a step, times 2^18", FRICTION_BITS),
    ("seed", "Of the thermostat's noise", 32),
    ("still_axes", "A bit for each of x, y and z that the thermostat leaves alone, as in a plane", 3),
    (
        "resident_loads",
        "If the atoms stay on the chip, the loads that the program begins with; or else 0",
        10,
    ),
    ("measured", "Bit 0 asks for the energy and virial at the start, and bit 1 at the end", 2),
    ("parameters", "Byte address of the sets of parameters", 32),
    ("set_size", "Parameters in a set", 16),
    ("sets", "How many sets there are. Each takes a pass of its own", 10),
)
SETTINGS = tuple(name for name, _, _ in _SETTINGS)
"""The registers that describe a job."""

FAULTS = (
    Field(
        "bad_setting",
        "An address is not aligned to 512 bytes, a bank passes 4 GiB, or a size is out of range",
    ),
    *BUS_ERRORS,
    Field("bad_program", "An instruction named a cell or an atom that there is not"),
    Field("too_close", "A pair was too close for its table"),
    Field("overflow", "A force or a momentum left its range"),
    Field("too_fast", "An atom would go further in one step than `move_limit`"),
    Field("escaped", "An atom left the grid of cells, or its count of images left its range"),
    Field("crowded", "The program needed more atoms at once than the chip holds, or could not go on"),
)
"""Each of these ends a job."""


def md_registers(config: MdConfig) -> RegisterTable:
    total = (
        Field("word", "Which half of its 64 bits"),
        Field("axis", "Which of its three parts", 2),
        Field("total", "From 0: kinetic energy, energy, the virial's xx, yy, zz, and its xy, yz, zx", 2),
        Field("at_end", "Of the state that the job left, not the one that it started from"),
    )
    setting, reading = Access.READ_WRITE, Access.READ
    return control_table(
        identity=b"LJM2",
        fingerprint=config.fingerprint,
        errors=FAULTS,
        registers=(
            *(
                Register(0x40 + 4 * index, name, setting, doc, width=width)
                for index, (name, doc, width) in enumerate(_SETTINGS)
            ),
            Register(0x8C, "total_address", setting, "Chooses what `total` shows", total),
            Register(0x90, "total", reading, "A word of a signed total, between jobs"),
            Register(0x94, "steps_done", reading, "Steps whose moves ended with no fault", width=STEP_BITS),
            Register(0x98, "rebinnings", reading, "How often the job binned anew", width=STEP_BITS),
        ),
    )

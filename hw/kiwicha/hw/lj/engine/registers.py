"""The registers of `lj-engine`."""

from ...bus import Access, Field, Register, RegisterTable, control_table
from ..config import BAD_BANK, BUS_ERRORS
from ..table.layout import WRITE
from .config import FORMATS, EngineConfig

BANKS = ("atoms", "commands", "results")
TOTALS = ("energy", "xx", "yy", "zz", "xy", "yz", "zx")
"""The energy, and the virial tensor: `xy` is the sum of the force along x times the distance along y."""

ATOM_BLOCK_BITS = 15
COMMAND_BLOCK_BITS = 20
PARAMETER_SECOND_AT = 8


def total_names(config: EngineConfig) -> tuple[str, ...]:
    """In `table`, the charges' energy is a total of its own."""
    return (*TOTALS, "coulomb") if config.has_tables else TOTALS


def engine_registers(config: EngineConfig) -> RegisterTable:
    built = (
        Field("format", "0 for binary32, 1 for binary64, 2 for fixed point, 3 for tables", 8),
        Field("pipelines", "Pairs a cycle", 8),
        Field("word_bytes", "Bytes in a word of the memory port", 8),
        Field("address_bits", "The chip holds 2 to this power atoms", 8),
    )
    values = (FORMATS.index(config.format), config.pipelines, config.memory_bits // 8, config.address_bits)
    address = (
        Field("first", "One species", PARAMETER_SECOND_AT),
        Field("second", "The other; write both orders", 8),
        Field("word", "0 cutoff, 1 epsilon, 2 sigma, 3 shift, 4 slope", 3),
    )
    if config.has_tables:
        address = (
            Field("index", "The table, octave or row", WRITE["index"].width),
            Field(
                "part", "0 limits, 1 octaves, 2 forces, 3 energies; 4 to 7 the charges'", WRITE["part"].width
            ),
        )
    meanings = {"energy": "Energy", "coulomb": "The charges' energy"}
    words, setting, reading = config.precision.total_bits // 32, Access.READ_WRITE, Access.READ
    return control_table(
        identity=b"LJE1",
        fingerprint=config.fingerprint,
        errors=(
            BAD_BANK,
            *BUS_ERRORS,
            Field("bad_command", "A command was out of range, and was skipped"),
            Field("parameter_while_busy", "A parameter came during a job, and was ignored"),
            Field("too_close", "A pair was too close for the format. It adds nothing, and marks both atoms"),
            Field("overflow", "A sum left its range. If it is a force, its atom is marked"),
        ),
        registers=(
            Register(
                0x40,
                "build",
                reading,
                "What the core was built for",
                built,
                init=int.from_bytes(values, "little"),
            ),
            Register(0x44, "atom_blocks", setting, "Blocks of 32 atoms in the job", width=ATOM_BLOCK_BITS),
            Register(0x48, "command_blocks", setting, "Blocks of 32 commands", width=COMMAND_BLOCK_BITS),
            *(
                Register(0x4C + 4 * index, bank, setting, f"Byte address of the {bank}")
                for index, bank in enumerate(BANKS)
            ),
            Register(0x58, "parameter_low", setting, "A parameter, bits 31:0"),
            Register(0x5C, "parameter_high", setting, "A parameter, bits 63:32"),
            Register(0x60, "parameter_address", setting, "Writing this stores the parameter", address),
            Register(0x64, "pairs", reading, "Pairs inside their cutoff"),
            Register(0x68, "close_pairs", reading, "Those of them that were too close"),
            *(
                Register(
                    0x80 + 16 * index + 4 * word,
                    f"{total}_{word}",
                    reading,
                    f"{meanings.get(total, f'Virial {total}')}, signed, bits {32 * word + 31}:{32 * word}",
                )
                for index, total in enumerate(total_names(config))
                for word in range(words)
            ),
        ),
    )

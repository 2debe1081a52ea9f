"""The configuration and the registers of `lj-pair`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ..bus import Access, Field, Register, RegisterTable, control_table
from ..bus.port import PortConfig
from ..config import InputError

FORMATS = ("binary32", "binary64", "fixed")
OPERANDS = ("distance", "epsilon", "sigma")
BANKS = (*OPERANDS, "results")
BAD_BANK = Field("bad_bank", "A bank is not aligned to a memory word, or passes 4 GiB; nothing was done")
BUS_ERRORS = (
    Field("read_error", "Memory answered a read with an error"),
    Field("write_error", "Memory answered a write with an error"),
)


@dataclass(frozen=True, kw_only=True)
class PairConfig(PortConfig):
    """What `PairCore` and `PairStream` are built from."""

    format: str = "binary32"
    """Of operands and results: `binary32`, `binary64` or `fixed`."""
    pipelines: int = 1
    """Pairs that are computed in a cycle."""
    memory_bits: int = 128
    """Width of the memory port."""
    squared: bool = True
    """Whether a distance is r squared, or else r, which costs one more product."""
    flush_subnormals: bool = True
    """For the floating-point formats."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "small": {},
        "large": {"pipelines": 4, "memory_bits": 512},
        "board": {"memory_bits": 64},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("format", FORMATS)
        self._require("pipelines", range(1, 17))
        self._require("memory_bits", (64, 128, 256, 512, 1024))
        self._require("squared", (True, False))
        self._require("flush_subnormals", (True, False))
        if self.memory_bits < self.result_bits:
            raise InputError(
                f"memory_bits must hold one {self.format} result, so at least {self.result_bits}, "
                f"not {self.memory_bits}"
            )

    @property
    def operand_bits(self) -> int:
        """Of a distance, an epsilon or a sigma."""
        return 64 if self.format == "binary64" else 32

    @property
    def result_bits(self) -> int:
        """Of an energy and a force factor together."""
        return 64 if self.format == "binary32" else 128


def pair_registers(config: PairConfig) -> RegisterTable:
    built = (
        Field("format", "0 for binary32, 1 for binary64, 2 for fixed point", 4),
        Field("squared", "A distance is r squared, not r", 4),
        Field("pipelines", "Pairs a cycle", 8),
        Field("word_bytes", "Bytes in a word of the memory port", 8),
    )
    values = (FORMATS.index(config.format), config.squared, config.pipelines, config.memory_bits // 8)
    description = Register(0x40, "build", Access.READ, "", built).pack(
        **{field.name: int(value) for field, value in zip(built, values, strict=True)}
    )
    return control_table(
        identity=b"LJP1",
        fingerprint=config.fingerprint,
        errors=(
            BAD_BANK,
            *BUS_ERRORS,
            Field("out_of_range", "A result is infinite, NaN or saturated"),
        ),
        registers=(
            Register(0x40, "build", Access.READ, "What the core was built for", built, init=description),
            Register(0x44, "count", Access.READ_WRITE, "Pairs in the job"),
            *(
                Register(0x48 + 4 * index, bank, Access.READ_WRITE, f"Byte address of the {bank} bank")
                for index, bank in enumerate(BANKS)
            ),
        ),
    )

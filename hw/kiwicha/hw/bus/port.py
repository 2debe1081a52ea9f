"""The parameters that every core with a memory port has."""

from dataclasses import dataclass
from typing import Any

from ..config import Config
from ..parameters import powers_of_two

BURST_LENGTHS = powers_of_two(1, 256)
CACHE_CODES = (0b0000, 0b0001, 0b0010, 0b0011, 0b0110, 0b0111, 0b1010, 0b1011, 0b1110, 0b1111)
"""The values of AxCACHE that AXI does not reserve."""


@dataclass(frozen=True, kw_only=True)
class PortConfig(Config):
    """How a core uses its memory port."""

    max_burst: int = 64
    """The most words in a burst. An AXI3 port needs 16 or fewer."""
    axi_cache: int = 0b0011
    """What the port drives on AxCACHE."""
    axi_protection: int = 0
    """What it drives on AxPROT."""

    def __post_init__(self) -> None:
        self._require("max_burst", BURST_LENGTHS)
        self._require("axi_cache", CACHE_CODES)
        self._require("axi_protection", range(8))


def burst_options(config: PortConfig) -> dict[str, Any]:
    """The configuration's fields as the DMA engines take them."""
    return {"longest_burst": config.max_burst, "cache": config.axi_cache, "protection": config.axi_protection}

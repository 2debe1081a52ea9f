"""The configuration of `lj-md`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ...bus.port import PortConfig
from ..engine.config import BLOCK, EngineConfig
from .layout import DEEPEST


@dataclass(frozen=True, kw_only=True)
class MdConfig(PortConfig):
    """What `MdCore` is built from. No field changes a result.

    `pipelines`, `filters`, `filter_bits` and `capacity` are as in `EngineConfig`.
    """

    pipelines: int = 3
    filters: int = 16
    filter_bits: int = 5
    capacity: int = 2048
    species: int = 8
    """Kinds of atom. Two that differ only in mass count as two."""
    cells: int = 8192
    """The most cells that atoms can be binned into. The chip holds each one's count."""
    memory_bits: int = 64
    """Width of the memory port."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "small": {},
        "large": {**EngineConfig.presets["large"], "cells": 16384},
        "board": {**EngineConfig.presets["board"], "cells": 1024},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require("cells", [2**bits for bits in range(6, 15)])
        self._require("memory_bits", (64, 128, 256, 512))
        _ = self.engine

    @property
    def engine(self) -> EngineConfig:
        """Of the blocks that find and sum the pairs. They take one atom at a time, whatever the port."""
        shared = ("pipelines", "filters", "filter_bits", "capacity", "species")
        return EngineConfig(**{name: getattr(self, name) for name in shared})

    @property
    def deepest(self) -> int:
        """The most blocks of 32 atoms that one cell can have."""
        return min(DEEPEST, self.engine.window // BLOCK)

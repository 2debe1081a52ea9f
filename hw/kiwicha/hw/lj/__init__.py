"""Lennard-Jones cores: `lj-pair` computes pairs, `lj-engine` all forces, and `lj-md` whole steps."""

from .config import PairConfig
from .core import PairCore
from .engine import EngineConfig, EngineCore
from .md import MdConfig, MdCore
from .stream import PairStream
from .table import TablePipeline, TableShape

__all__ = [
    "EngineConfig",
    "EngineCore",
    "MdConfig",
    "MdCore",
    "PairConfig",
    "PairCore",
    "PairStream",
    "TablePipeline",
    "TableShape",
]

"""From a component to Verilog, and on through open synthesis tools."""

from .bitstream import BitstreamReport, build_bitstream
from .estimate import estimate_resources
from .mapping import map_resources
from .parts import Part, Resources, find_part
from .sources import write_sources
from .synthesis import SynthesisReport, synthesize
from .verilog import Verilog, emit, write_verilog

__all__ = [
    "Part",
    "Verilog",
    "build_bitstream",
    "emit",
    "map_resources",
    "synthesize",
    "write_sources",
    "write_verilog",
]

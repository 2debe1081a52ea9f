"""From a component to Verilog, and on through open synthesis tools."""

from .ecp5.bitstream import BitstreamReport, build_bitstream
from .ecp5.placement import SynthesisReport
from .ecp5.synthesis import synthesize
from .estimate import estimate_resources
from .mapping import map_resources
from .parts import Part, Resources, find_part
from .sources import write_sources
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

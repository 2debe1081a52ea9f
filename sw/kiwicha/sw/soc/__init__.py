"""Cores in LiteX SoCs. This needs the `soc` extra."""

from .bitstream import SocReport, build_soc_bitstream
from .cores import add_core, add_udp_core

__all__ = ["add_core", "add_udp_core", "build_soc_bitstream"]

"""What joins a core to a SoC's DRAM controller and UDP stack. None of it needs LiteX."""

from .memory import MemoryPort
from .system import UdpSystem

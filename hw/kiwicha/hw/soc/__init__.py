"""What joins a core to a SoC's DRAM controller. None of it needs LiteX."""

from .memory import MemoryPort

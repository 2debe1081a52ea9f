"""AXI signatures, control registers and memory engines that the cores share."""

from .axi import Axi, AxiLite
from .control import Control, control_table
from .dma import ReadEngine, WriteEngine
from .registers import Access, Field, Register, RegisterTable

__all__ = ["Axi", "AxiLite"]

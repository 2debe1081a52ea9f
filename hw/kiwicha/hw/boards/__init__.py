"""Top levels for FPGA boards: a PLL, and a UART bridge to one core and its on-chip memory."""

from .system import BoardSystem
from .top import BOARDS, Board, BoardTop, find_board

__all__ = ["BOARDS", "Board", "BoardSystem"]

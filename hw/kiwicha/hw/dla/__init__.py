"""The CNN accelerator: an overlay that runs a compiled program from memory."""

from .config import DlaConfig, exact_sum_bits
from .core import DlaCore
from .filter_buffers import FilterBuffers
from .minimal_filtering import stored_taps
from .offsets import winograd_offset, winograd_pair_offsets
from .pe_array import PEArray, history_depth
from .stream_buffer import StreamBuffer
from .vectorizer import Vectorizer

__all__ = [
    "DlaConfig",
    "DlaCore",
    "FilterBuffers",
    "PEArray",
    "StreamBuffer",
    "Vectorizer",
    "exact_sum_bits",
    "history_depth",
    "stored_taps",
    "winograd_offset",
    "winograd_pair_offsets",
]

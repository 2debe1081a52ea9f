"""The CNN accelerator's compiler, numpy reference and driver."""

from ..net.beyond import BeyondError
from .c import write_c_library
from .compiler import NodePlace, check_outputs, compile_model, inspect_model
from .program import Program
from .runtime.runner import LayerReport, Result, Runner

__all__ = [
    "BeyondError",
    "Program",
    "Result",
    "Runner",
    "check_outputs",
    "compile_model",
    "inspect_model",
    "write_c_library",
]

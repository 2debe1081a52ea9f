"""The CNN accelerator's compiler, numpy reference and driver."""

import importlib
from typing import TYPE_CHECKING

from ..net.beyond import BeyondError
from .c import write_c_library
from .program import Program
from .runtime.runner import LayerReport, Result, Runner

if TYPE_CHECKING:
    from .compiler import check_outputs, compile_model, inspect_model
else:

    def __getattr__(name: str) -> object:
        # onnx takes a second to import, and running a saved program needs none of it.
        if name in __all__:
            return getattr(importlib.import_module(".compiler", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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

"""C sources as Python calls them. cffi takes the structures and functions from their own headers."""

import functools
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cffi

from kiwicha.sim.c_compiler import compile_c
from kiwicha.sim.cache import cached

# cffi knows these, and needs only their names to be parsed.
_STANDARD = "size_t", *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64))


def _build(files: dict[str, bytes], header: str, folder: Path) -> None:
    from pycparser import c_ast, c_generator, c_parser

    for name, content in (files | {"none/stddef.h": b"", "none/stdint.h": b""}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    # A fused multiply-add would round differently from machine to machine.
    options = ["-O3", "-ffp-contract=off", "-shared", "-fPIC", "-o", "library.so"]
    compile_c(folder, *options, *(name for name in files if name.endswith(".c")), "-lm")

    headers = compile_c(folder, "-E", "-P", "-nostdinc", "-Inone", header)
    nodes = c_parser.CParser().parse(f"typedef int {', '.join(_STANDARD)};{headers}").ext[len(_STANDARD) :]
    declared = c_ast.FileAST([node for node in nodes if not isinstance(node, c_ast.FuncDef)])
    builder = cffi.FFI()
    builder.cdef(c_generator.CGenerator().visit(declared))
    builder.set_source("declarations", None)  # pyright: ignore[reportArgumentType]
    builder.compile(str(folder))


def load(files: dict[str, bytes], header: str) -> tuple[Any, Any]:
    """cffi's types and functions of `header`, from `files`, which are compiled on first use."""
    folder = cached("c-library", (files, header, cffi.__version__), functools.partial(_build, files, header))
    types = runpy.run_path(str(folder / "declarations.py"))["ffi"]
    return types, types.dlopen(str(folder / "library.so"))


class Callbacks:
    """Python's functions for C to call. No exception can pass through C, so `reraise` raises it later."""

    def __init__(self, types: Any, library: Any) -> None:
        self._types, self._failed = types, library.KIWICHA_TRANSPORT_ERROR
        self._raised: list[BaseException] = []

    def member(self, kind: str, name: str, action: Callable[..., Any]) -> Any:
        """For a member of `kiwicha_KIND`. `action` gets no context, and returns no status."""
        raised, failed = self._raised, self._failed

        def call(_context: Any, *arguments: Any) -> Any:
            return failed if raised else action(*arguments) or 0

        return self._types.callback(
            dict(self._types.typeof(f"kiwicha_{kind}").fields)[name].type,
            call,
            error=failed,
            onerror=lambda _type, error, traceback: raised.append(error.with_traceback(traceback)),
        )

    def reraise(self) -> None:
        if self._raised:
            error = self._raised[0]
            self._raised.clear()
            raise error

"""Memories as every vendor's tools map them well: synchronous ports, and a register after the read."""

from collections.abc import Sequence
from typing import Any

from amaranth import Module
from amaranth.lib.memory import Memory

from .registers import register

READ_LATENCY = 2
"""A RAM's own cycle, and that of the register after it: a block RAM's output takes most of a cycle."""


def ram(m: Module, depth: int, *, write: tuple[Any, Any, Any], read: Any, name: str) -> Any:
    """The word at `read`, `READ_LATENCY` cycles later. `write` is an enable, an address and a word.

    A word that is read as it is written is undefined.
    """
    enable, address, word = write
    memory = Memory(shape=word.shape(), depth=depth, init=[], attrs={"no_rw_check": "1"})
    m.submodules[name] = memory
    writer, reader = memory.write_port(), memory.read_port()
    m.d.comb += [writer.en.eq(enable), writer.addr.eq(address), writer.data.eq(word), reader.addr.eq(read)]
    return register(m, reader.data, f"{name}_word")


def rom(m: Module, shape: Any, words: Sequence[Any], *, read: Any, name: str) -> Any:
    """`words[read]`, `READ_LATENCY` cycles later."""
    m.submodules[name] = memory = Memory(shape=shape, depth=len(words), init=words)
    reader = memory.read_port()
    m.d.comb += reader.addr.eq(read)
    return register(m, reader.data, f"{name}_word")

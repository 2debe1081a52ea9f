"""What the buffers share: words are dealt to banks of RAM, which lie all over the chip."""

from typing import Any, NamedTuple

from amaranth import Module, Signal
from amaranth.lib import data, stream

from ..pipeline import flow, register

WRITE_CYCLES = 3
"""From `fill` until a RAM may be given that word's address: two registers, and the RAM's own cycle."""


class Write(NamedTuple):
    """One bank's write port."""

    enable: Signal
    row: Signal
    word: Signal


def fill_flow(*, words: int, word_bits: int) -> stream.Signature:
    """Words for a buffer, each with its address."""
    return flow(data.StructLayout({"address": range(words), "word": word_bits}))


def deal(m: Module, fill: Any, *, banks: int) -> list[Write]:
    """Word n of a `fill_flow` goes to row `n // banks` of bank `n % banks`. `banks` is a power of two."""
    bank_bits = banks.bit_length() - 1
    bank = fill.p.address[:bank_bits]
    row = register(m, fill.p.address[bank_bits:], "fill_row")
    word = register(m, fill.p.word, "fill_word")

    # Each quarter of the banks has a copy of row and word. Their enables keep synthesis from merging them.
    quarters, writes = min(banks, 4), []
    together = banks // quarters
    for quarter in range(quarters):
        chosen = register(m, bank >> together.bit_length() - 1 == quarter, f"for_quarter_{quarter}")
        near_row, near_word = (
            Signal.like(row, name=f"row_{quarter}"),
            Signal.like(word, name=f"word_{quarter}"),
        )
        with m.If(chosen):
            m.d.sync += [near_row.eq(row), near_word.eq(word)]
        for at in range(quarter * together, (quarter + 1) * together):
            enable = register(m, fill.valid & (bank == at), f"for_bank_{at}")
            writes.append(Write(register(m, enable, f"write_{at}"), near_row, near_word))
    return writes

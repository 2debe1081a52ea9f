"""The type of a port that Amaranth makes from a signature."""

from typing import Protocol

from amaranth import Signal
from amaranth.lib import wiring


class Bundle(Protocol):
    """An interface whose members are plain signals, such as an AXI port. Its `signature` lists them."""

    signature: wiring.Signature

    def __getattr__(self, name: str) -> Signal: ...

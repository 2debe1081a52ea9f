# amaranth: UnusedElaboratable=no
"""Blocks that mix a pipeline with state of their own, and take their latency from their description."""

from collections.abc import Sequence
from functools import cached_property

from amaranth import Module
from amaranth.hdl import Fragment
from amaranth.lib import wiring

from .stages import Stages, Timed


def staged_sum(s: Stages, terms: Sequence[Timed], name: str) -> Timed:
    """The exact sum of `terms`, by a tree of adders. `s` goes on in the cycle in which it appears."""
    s.start_after(*terms)
    while len(terms) > 1:
        pairs = [terms[at : at + 2] for at in range(0, len(terms), 2)]
        terms = [
            s.register(sum((other.now for other in rest), first.now), name=name) for first, *rest in pairs
        ]
        s.advance()
    return terms[0]


class Staged(wiring.Component):
    """A subclass writes `_describe` in place of `elaborate`, and its `latency` follows from that."""

    def _describe(self, m: Module, s: Stages) -> dict[str, int]:
        """Add the pipeline to `s`, and all else to `m`. Gives the cycle of each port that has a time."""
        raise NotImplementedError

    def elaborate(self, platform: object) -> Module:
        return self._described()[0]

    def _described(self) -> tuple[Module, dict[str, int]]:
        m, s = Module(), Stages()
        cycles = self._describe(m, s)
        return s.module(m), cycles

    @cached_property
    def cycles(self) -> dict[str, int]:
        """For each port that has a time, the cycles from the input to it."""
        m, cycles = self._described()
        Fragment.get(m, None)  # or Amaranth would warn that this copy's parts were never used
        return cycles

    @property
    def latency(self) -> int:
        """Cycles from the input to `o`."""
        return self.cycles["o"]

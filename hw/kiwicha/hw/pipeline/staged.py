# amaranth: UnusedElaboratable=no
"""Blocks that mix a pipeline with state of their own, and take their latency from their description."""

from functools import cached_property

from amaranth import Module
from amaranth.hdl import Fragment
from amaranth.lib import wiring

from .stages import Stages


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

"""Blocks and the streams between them, with buffers wherever a model of their timing finds a wait."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..config import InputError
from .block import Block, Cost, Cycles, counter_luts
from .logic import Logic
from .plumbing import Buffer, Join, Serializer, lut_ram_luts

_FRAMES = 6
"""Enough, back to back, for every backlog to settle."""


@dataclass(frozen=True)
class Stage:
    """A block, and the streams that it reads. Stream 0 is the input, and stage `n` drives stream `n + 1`."""

    block: Block
    sources: tuple[int, ...]


@dataclass(frozen=True)
class Design:
    """A network as blocks. The last one gives the result."""

    stages: tuple[Stage, ...]
    width: int
    """Of a beat of the input."""
    beats: int
    """Of the input, for a frame."""
    interval: int
    is_rigid: bool
    """Whether every block has a fixed latency, and takes each beat as it comes, so that none stalls."""

    @property
    def pace(self) -> int:
        """Cycles from one beat of the input to the next."""
        return self.interval // self.beats

    def _offered(self, frames: int) -> Cycles:
        return np.add.outer(np.arange(frames) * self.interval, np.arange(self.beats) * self.pace).ravel()

    @cached_property
    def _lone_frame(self) -> list[Cycles]:
        """The beats of each stream, in cycles after the last of the input."""
        given = [self._offered(1) - self._offered(1)[-1]]
        for stage in self.stages:
            given.append(stage.block.timing([given[source] for source in stage.sources])[1])
        return given

    @property
    def result_beats(self) -> int:
        return len(self._lone_frame[-1])

    @property
    def latency(self) -> int:
        """Cycles from a lone frame's last beat in to its last beat out."""
        return int(self._lone_frame[-1][-1]) + (not self.is_rigid)

    def finishes(self) -> dict[str, int]:
        """The same until each layer is done."""
        ends: dict[str, int] = {}
        for stage, given in zip(self.stages, self._lone_frame[1:], strict=True):
            if not isinstance(stage.block, Buffer | Join | Serializer):
                ends |= {label: int(given[-1]) - lead for label, lead in stage.block.leads().items()}
        return ends | {"ports": self.latency}

    @property
    def waiting_room(self) -> int:
        """The results that a rigid design must be able to hold, if its output stalls."""
        return 1 << (self.latency // self.interval + 1).bit_length()

    def costs(self) -> dict[str, Cost]:
        """For each layer, in order, and for the ports."""
        costs: dict[str, Cost] = {}
        for stage in self.stages:
            for label, cost in stage.block.costs().items():
                costs[label] = costs.get(label, Cost()) + cost
        width = self.stages[-1].block.width
        ports = width + counter_luts(self.interval - self.beats + 1) + counter_luts(self.result_beats)
        # The harness of `synth` takes a LUT for each bit of the two streams, which its count includes.
        ports += self.width + width
        if self.is_rigid:
            ports += lut_ram_luts(self.waiting_room, width) + 3 * counter_luts(self.waiting_room)
        costs["ports"] = costs.pop("ports", Cost()) + Cost(ports)
        return costs

    def buffered(self) -> "Design":
        """With a buffer before each block that would otherwise hold up the one before it."""
        stages: list[Stage] = []
        given, widths, moved = [self._offered(_FRAMES)], [self.width], [0]

        def append(block: Block, sources: Sequence[int]) -> int:
            stages.append(Stage(block, tuple(sources)))
            given.append(block.timing([given[source] for source in sources])[1])
            widths.append(block.width)
            return len(stages)

        for stage in self.stages:
            block, sources = stage.block, [moved[source] for source in stage.sources]
            offered = [given[source] for source in sources]
            # A join needs its buffers even so: without them its `ready` would make a loop with a fork.
            if isinstance(block, Join) or (block.timing(offered)[0] > offered[0]).any():
                taken = block.timing([cycles + Buffer.LATENCY for cycles in offered])[0]
                for at, cycles in enumerate(offered):
                    backlog = int((np.arange(len(cycles)) - np.searchsorted(taken, cycles)).max()) + 1
                    buffer = Buffer(block.label, widths[sources[at]], max(4, 1 << backlog.bit_length()))
                    sources[at] = append(buffer, [sources[at]])
            moved.append(append(block, sources))
        return Design(tuple(stages), self.width, self.beats, self.interval, self.is_rigid)

    def share_stages(self, count: int) -> None:
        """Give the pipelines `count` stages in all, each next one to the slowest."""
        pipelines = [
            each.block for each in self.stages if isinstance(each.block, Logic) and each.block.stages
        ]
        if count < len(pipelines):
            raise InputError(
                f"this network is {len(pipelines)} pipelines, so it needs as many stages, not {count}"
            )
        periods = []
        for pipeline in pipelines:
            pipeline.wanted_stages = 1
            periods.append(pipeline.delays.period(1))
        for _ in range(count - len(pipelines)):
            at = int(np.argmax(periods))
            pipelines[at].wanted_stages = pipelines[at].stages + 1
            periods[at] = pipelines[at].delays.period(pipelines[at].stages)

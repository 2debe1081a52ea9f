# amaranth: UnusedElaboratable=no
"""When things happen in the actor and its loop. Each figure comes from the description of a block."""

from dataclasses import dataclass
from functools import cache

from ..pipeline import READ_LATENCY
from .activation import Activation
from .detector import Detector
from .features import Features
from .lane import Lane
from .layout import WORD_BITS
from .modulator import Modulator
from .slow_memory import SlowMemory

_RESCALE_CYCLES = 2  # the product, and the register that offers the action
_HANDOVER_CYCLES = 2  # `FeedbackCore` registers the power value, and then the launch of the actor
_HISTORY_CYCLES = 1  # the raw state is a shift register


@dataclass(frozen=True)
class ActorTiming:
    """Cycles from a group's last instruction to each thing that follows from it."""

    terms: int
    """Its rows are out of the policy's memories, and the lanes add its last terms."""
    limits: int
    clipped: int
    activated: int
    action: int


@cache
def actor_timing() -> ActorTiming:
    lane = Lane(accumulator_bits=WORD_BITS + 2)
    clipped = READ_LATENCY + lane.latency
    activated = clipped + Activation(tables=0).latency
    limits = READ_LATENCY + lane.cycles["limits"]
    return ActorTiming(READ_LATENCY, limits, clipped, activated, activated + _RESCALE_CYCLES)


@cache
def cycles_around_actor(*, pulses: int, window: int, raw: bool, slow: bool) -> int:
    """All of the loop's latency but the actor's."""
    state = (
        _HISTORY_CYCLES if raw else (SlowMemory(settle=window) if slow else Features(window=window)).latency
    )
    return Detector(pulses=pulses).latency + _HANDOVER_CYCLES + state + Modulator().latency

# amaranth: UnusedElaboratable=no
"""The core's delays in cycles, added up from those that its blocks state. The compiler plans with them."""

import functools
from dataclasses import dataclass

from ..bus import ReadEngine, WriteEngine
from .config import DlaConfig
from .datapath import Datapath
from .dispatcher import HEAD_START, PARTIALS_DELAY, Dispatcher
from .distributor import Distributor
from .isa import Isa
from .loader import Loader
from .sequencer import STOP_CYCLES, TALLY_LATENCY
from .transfer import Fence, RunGenerator, Storer
from .vectorizer import Vectorizer

_WAKE = 4
"""The start command, the end of the sequencer's reset, and the first fetch."""
_END = 4
"""The registers from the last write response to `done`, besides the wait for a quiet bus."""


@dataclass(frozen=True)
class Latencies:
    start: int
    """From the start command until the first fetch."""
    request: int
    """From the end of what a load waits for until its first address is on the bus."""
    arrival: int
    """From a load's last word on the bus until it is counted."""
    dispatch: int
    """From then until the first step that needs it."""
    retirement: int
    """From an instruction's last step until it is counted."""
    store: int
    """What a store adds to that, besides its words and the memory's own latency."""
    finish: int
    between_walks: int
    pair_tail: int
    """What a walk of pairs adds to that."""
    resume: int
    """Idle cycles before an instruction that goes on with partial sums."""
    turn: int
    """Idle cycles between two layers."""
    load_period: int
    compute_period: int
    """The fewest cycles from one instruction to the next."""
    compute_words: int

    @property
    def round_trip(self) -> int:
        """From a step until one that reads its result back from memory, besides the memory's share."""
        return self.retirement + self.store + self.request + self.arrival + self.dispatch


@functools.cache
def latencies(config: DlaConfig) -> Latencies:
    isa = Isa(config)
    datapath = Datapath(isa)
    drain = datapath.latency
    setup = Dispatcher.reaction + Vectorizer.setup
    return Latencies(
        start=_WAKE,
        request=Loader.reaction + RunGenerator.latency + Fence.latency + ReadEngine.address_latency,
        arrival=ReadEngine.data_latency + Distributor.latency + TALLY_LATENCY,
        dispatch=setup,
        retirement=drain + TALLY_LATENCY,
        store=Storer.latency + Fence.latency + WriteEngine.address_latency + WriteEngine.data_latency,
        finish=STOP_CYCLES + _END,
        between_walks=Vectorizer.setup,
        pair_tail=datapath.vectorizer.pair_tail,
        resume=setup + PARTIALS_DELAY,
        turn=setup + drain - HEAD_START,
        load_period=Loader.period(isa),
        compute_period=Dispatcher.period(isa),
        compute_words=isa.words(isa.compute),
    )

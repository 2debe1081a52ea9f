"""Schedule a whole network, and plan its memory.

Memory holds, in this order: each job's loads, each job's computes, the constants, and the tensors.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla.config import DlaConfig
from kiwicha.hw.dla.isa import FETCH_QUEUE_WORDS, Isa

from ..network import Array, Feed, Fetch, Layer, Network
from .assembler import Assembler, Constants
from .emitter import Emitter
from .layout import Layout, lay_out, round_up
from .planner import plan_layer

MAX_MEMORY_BYTES = (1 << 32) - 4096
_ALIGNMENT = 256


@dataclass(frozen=True)
class Job:
    """Consecutive layers that the core runs from one start."""

    address: int
    estimates: tuple[int, ...]
    """Estimated cycles of each layer."""


@dataclass(frozen=True)
class Placement:
    """A tensor that the host writes or reads, as 16-bit values from the byte `address`."""

    tensor: int
    address: int
    index: Array
    """Written: the tensor's value for each place, or -1 for zero. Read: each value's place."""


@dataclass(frozen=True)
class Image:
    """What the host copies to address 0, and how it then talks to the core."""

    data: bytes
    memory_bytes: int
    jobs: tuple[Job, ...]
    written: tuple[Placement, ...]
    read: tuple[Placement, ...]
    batch: int = 1
    """The frames that share a job. A placement's index counts their values stacked, frame first."""


def _plan_memory(network: Network, sizes: list[int]) -> tuple[dict[int, int], int]:
    """An offset for each tensor, first fit, such that those alive together do not overlap."""
    born, last = dict[int, int](), dict[int, int]()
    for at, step in enumerate(network.steps):
        if isinstance(step, Layer):
            touched = [step.geometry.source, step.geometry.other, step.geometry.target]
        else:
            touched = (
                [step.target]
                if isinstance(step, Feed)
                else [step.view.source]
                if isinstance(step, Fetch)
                else []
            )
        for tensor in touched:
            if isinstance(tensor, int):
                born.setdefault(tensor, at)
                last[tensor] = at
    offsets, alive = dict[int, int](), list[int]()
    for tensor, birth in born.items():
        alive = sorted((other for other in alive if last[other] >= birth), key=offsets.__getitem__)
        offset = 0
        for other in alive:
            if offsets[other] - offset >= sizes[tensor]:
                break
            offset = offsets[other] + sizes[other]
        offsets[tensor] = offset
        alive.append(tensor)
    return offsets, max((offsets[tensor] + sizes[tensor] for tensor in offsets), default=0)


def _written(layout: Layout) -> Array:
    index, offsets = np.full(layout.words * layout.lanes, -1, np.int32), layout.offsets()
    index[offsets] = (
        np.arange(offsets.size, dtype=np.int32).reshape(offsets.shape)
        if layout.gather is None
        else layout.gather
    )
    return index


def schedule(network: Network, config: DlaConfig, progress: Callable[[str, int, int], None]) -> Image:
    isa, word = Isa(config), config.word_bytes
    layouts, constants = lay_out(network, config.lanes), Constants(word)
    layers, plans = network.layers, {}
    for layer in layers:
        progress("Planning", len(plans), len(layers))
        plans[id(layer)] = plan_layer(network, layer, layouts, config)

    jobs, estimates = [], []
    for on_core, steps in itertools.groupby(network.steps, lambda step: isinstance(step, Layer)):
        if not on_core:
            continue
        job, ends = Assembler(isa), [0]
        emitter = Emitter(job, constants, layouts)
        for layer in steps:
            progress("Scheduling", len(layers) - len(plans), len(layers))
            plan = plans.pop(id(layer))
            for at, (each, tiling) in enumerate(plan.passes):
                emitter.emit(plan.splitter, each, tiling, new_layer=at == 0)
            ends.append(job.timeline.stepped)
        jobs.append(job)
        estimates.append(tuple(map(int, np.diff([*ends[:-1], job.timeline.total]))))

    aligned = _ALIGNMENT // word
    # The core fetches past the end of a job's loads, by at most its queue.
    sizes = [job.load_words + FETCH_QUEUE_WORDS for job in jobs] + [job.compute_words for job in jobs]
    *starts, arena = itertools.accumulate(
        (round_up(size, aligned) for size in (*sizes, constants.words)), initial=0
    )
    offsets, arena_words = _plan_memory(network, [round_up(layout.words, aligned) for layout in layouts])
    if (memory_bytes := (arena + arena_words) * word) > MAX_MEMORY_BYTES:
        raise InputError(f"the model needs {memory_bytes} bytes of memory, and the core addresses 4 GiB")

    data = bytearray(arena * word)

    def put(address: int, blob: bytes) -> int:
        data[address * word : address * word + len(blob)] = blob
        return address + len(blob) // word

    regions: dict[int | str, int] = {tensor: arena + offset for tensor, offset in offsets.items()}
    regions["constants"] = address = starts[-1]
    for blob in constants:
        address = put(address, blob)
    for at, job in enumerate(jobs):
        regions["computes"] = starts[len(jobs) + at]
        loads, computes = job.encode(
            {name: start - starts[at] for name, start in regions.items()}.__getitem__
        )
        put(starts[at], loads)
        put(regions["computes"], computes)

    fed = [step.target for step in network.steps if isinstance(step, Feed)]
    fetched = {step.view.source for step in network.steps if isinstance(step, Fetch)}
    return Image(
        bytes(data),
        memory_bytes,
        tuple(Job(start * word, cycles) for start, cycles in zip(starts, estimates, strict=False)),
        tuple(Placement(tensor, regions[tensor] * word, _written(layouts[tensor])) for tensor in fed),
        tuple(
            Placement(tensor, regions[tensor] * word, layouts[tensor].offsets())
            for tensor in sorted(source for source in fetched if isinstance(source, int))
        ),
    )

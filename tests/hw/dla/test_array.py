"""The vectorizer and the run generator, each against its definition, with idle cycles at random."""

import itertools
import random

import cocotb
import numpy as np
import pytest
from cocotb.triggers import RisingEdge

from kiwicha.hw.dla.isa import LOOPS, Isa
from kiwicha.hw.dla.transfer import RunGenerator
from kiwicha.hw.dla.vectorizer import Vectorizer
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.dla.schedule.encoding import packer
from tests.hw.dla.packing import fields, join
from tests.hw.dla.random_layers import CONFIGS
from tests.hw.resets import check_reset
from tests.support import simulate

CONFIG = CONFIGS["narrow"]
ISA, SIZE, PES = Isa(CONFIG), CONFIG.vector_size, CONFIG.pes
RNG = np.random.default_rng(0)


def random_walk():
    walk = {name: random.getrandbits(field.width) for name, field in ISA.walk}
    walk["count"] = {name: random.choice([0, 0, 0, 1, 2]) for name in LOOPS}
    walk["step"] = {name: random.randrange(1, 4) for name, _ in ISA.walk["step"].shape}
    walk["origin"] = {axis: random.randrange(-3, 1) for axis in "xyz"}
    walk["limit"] = {axis: random.randrange(1, 9) for axis in "xyz"}
    walk["last_values"] = random.randrange(4 * PES)
    return walk


def expected_tag(walk, at, mask):
    """For the window whose last step has the counters `at`."""
    last, pools = {name: at[name] == walk["count"][name] for name in LOOPS}, LOOPS[4:7]
    return {
        "norm": (walk["norm_base"] + at["group"] * CONFIG.window_words) % CONFIG.norm_words,
        "suspend": walk["suspend"],
        "resume": walk["resume"],
        "end": all(last.values()),
        "pool_first": not (walk["resume_pool"] or any(at[name] for name in pools)),
        "pool_last": all(last[name] for name in pools) and not walk["suspend_pool"],
        "padding": walk["pool_padding"] and not mask & 1,
        "words": walk["last_words"] if last["group"] else CONFIG.window_words,
        "values": min(max(walk["last_values"] - at["group"] * PES, 0), PES) if last["x"] else PES,
    }


def expected_steps(walk):
    """(address, mask, filter, and at a flush the tag) for each step of the nested loops."""
    count, step = walk["count"], walk["step"]
    window = np.prod([count[name] + 1 for name in LOOPS[:4]])
    for number, turn in enumerate(itertools.product(*(range(count[name] + 1) for name in reversed(LOOPS)))):
        at = dict(zip(reversed(LOOPS), turn, strict=True))
        x, y, z = (
            walk["origin"][axis] + sum(at[name] * step[name] for name in (kernel, f"pool_{axis}", axis))
            for axis, kernel in zip("xyz", ("width", "height", "depth"), strict=True)
        )
        x += at["channel"] * SIZE
        inside = 0 <= y < walk["limit"]["y"] and 0 <= z < walk["limit"]["z"]
        mask = join([inside and 0 <= x + lane < walk["limit"]["x"] for lane in range(SIZE)], 1)
        address = (
            walk["stream_base"] + x + y * walk["row_pitch"] + z * walk["plane_pitch"]
        ) % CONFIG.stream_values
        weights = (
            walk["filter_base"] + at["group"] * walk["window_vectors"] + number % window
        ) % CONFIG.filter_vectors
        yield address, mask, weights, expected_tag(walk, at, mask) if (number + 1) % window == 0 else None


@cocotb.test()
async def vectorizer(dut):
    await check_reset(dut, "idle", "taken", "stepping")
    await start(dut)
    layout, walks, seen = Vectorizer(ISA).o.payload.shape(), [random_walk() for _ in range(60)], []
    holds, cycles = [], []

    async def tick():
        holds.append(random.random() < 0.3)
        dut.hold.value = holds[-1]
        await RisingEdge(dut.aclk)
        assert len(holds) < 50_000
        if dut.o_valid.value:
            *step, flush, tag = fields(layout, dut.o_payload.value).values()
            seen.append((*step, fields(ISA.tag, tag) if flush else None))
            cycles.append(len(holds) - 1 - Vectorizer.latency)

    for walk in walks:
        dut.i.value = packer(ISA.walk)(walk)
        while not dut.idle.value:
            await tick()
        dut.start.value = 1
        await tick()
        dut.start.value = 0
        while not dut.taken.value:
            await tick()
    while not dut.idle.value:
        await tick()
    for _ in range(Vectorizer.latency):
        await tick()
    expected = [(walk, step) for walk in walks for step in expected_steps(walk)]
    assert seen == [step for _, step in expected]

    # A step comes as soon as the pause after a window, and `hold`, allow.
    for (walk, (*_, tag)), (cycle, following) in zip(expected, itertools.pairwise(cycles), strict=False):
        if tag and tag["end"]:
            assert following - cycle >= CONFIG.window_words
        else:
            assert following == holds.index(False, cycle + walk["pause"] * bool(tag)) + 1


@cocotb.test()
async def run_generator(dut):
    await check_reset(dut)
    await start(dut)
    instructions, expected, modulus = [], [], 1 << ISA.address_bits
    for _ in range(40):
        counts, strides = RNG.integers(1, 4, 3), RNG.integers(0, 1000, 3)
        jumps = (strides - np.cumsum([0, *(counts - 1) * strides])[:3]) % modulus
        runs = {
            "address": random.randrange(1 << 20),
            "extent": random.randrange(99),
            "count": counts - 1,
            "jump": jumps,
        }
        instructions.append(packer(ISA.runs)(runs))
        for turn in np.ndindex(*counts[::-1]):
            last = turn == tuple(counts[::-1] - 1)
            expected.append(
                runs["address"] + int(strides[::-1] @ turn)
                | (runs["extent"] | last << 16) << ISA.address_bits
            )
    cocotb.start_soon(send(dut, "i", instructions))
    assert await receive(dut, "o", len(expected)) == expected


BLOCKS = {
    "vectorizer": lambda: Vectorizer(ISA),
    "run_generator": lambda: RunGenerator(ISA, 1),
}


@pytest.mark.cocotb
@pytest.mark.parametrize("name", BLOCKS)
def test_block(name):
    block = BLOCKS[name]()
    simulate(block, __file__, name, latency=getattr(block, "latency", 0))

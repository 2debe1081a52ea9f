"""The shaper against numpy, for every form of load, with idle cycles and back-pressure at random."""

import random

import cocotb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.dla.shaper import Part, Shaper
from kiwicha.sim.bench import parameters
from kiwicha.sim.drivers import receive, send, start
from kiwicha.sw.dla.blocks import pack_words
from kiwicha.sw.dla.matrices import part_of
from kiwicha.sw.dla.schedule.encoding import packer
from tests.hw.resets import check_reset
from tests.support import simulate

ADDRESS_BITS = 9
EDGES = [-32768, -32641, -32640, -129, -128, -1, 0, 127, 128, 32639, 32640, 32767]


def random_load(sizes, rng):
    """The fields of each word that goes in, and of each that comes out."""
    to_filters, transposed = map(bool, rng.integers(2, size=2))
    part = Part(rng.integers(3)) if to_filters else Part.WHOLE
    lanes, longest = sizes["lanes"], max(sizes["pes"], sizes["vector_size"])
    height, width = (int(rng.integers(most // lanes)) for most in (longest, 8 * lanes))
    shape = rng.integers(1, 5), (height + 1) * lanes, (width + 1) * lanes
    values = np.where(rng.random(shape) < 0.3, rng.choice(EDGES, shape), rng.integers(-32768, 32768, shape))
    bits = sizes["weight_bits"] if to_filters else 16
    if bits == 8 and part == Part.WHOLE:
        values >>= 8
    wanted = part_of(values.swapaxes(1, 2) if transposed else values, part.name.lower())
    address, word_bits = int(rng.integers(1 << ADDRESS_BITS)), 16 * sizes["lanes"]

    def words(values, bits):
        packed = pack_words(values.ravel(), bits=bits, word_bits=word_bits)
        return [{"word": word, "last": at == len(packed) - 1} for at, word in enumerate(packed)]

    form = {"transposed": transposed, "width": width, "height": height, "part": part}
    place = {"address": address, "to_filters": to_filters, "form": form}
    return [word | {"place": place} for word in words(values, 16)], [
        word | {"address": (address + at) % (1 << ADDRESS_BITS), "to_filters": to_filters}
        for at, word in enumerate(words(wanted, bits))
    ]


@cocotb.test()
async def shaper(dut):
    sizes, rng = parameters(), np.random.default_rng(0)
    block = Shaper(**sizes, address_bits=ADDRESS_BITS)
    pack_in, pack_out = packer(block.i.payload.shape()), packer(block.o.payload.shape())
    await check_reset(dut)
    await start(dut)
    for idle, stall in (0, 0), (0.5, 0), (0, 0.6), (0.3, 0.3):
        loads = [random_load(sizes, rng) for _ in range(10)]
        expected = [pack_out(word) for _, out in loads for word in out]
        cocotb.start_soon(send(dut, "i", [pack_in(word) for given, _ in loads for word in given], stall=idle))
        assert await receive(dut, "o", len(expected), stall=stall) == expected

    # A damaged program may end a load anywhere. That must not hang it, or spoil the next.
    for _ in range(20):
        given, _ = random_load(sizes, rng)
        given = given[: random.randrange(len(given))] + given[-1:]
        cocotb.start_soon(send(dut, "i", list(map(pack_in, given))))
        while not block.o.payload.shape().from_bits((await receive(dut, "o", 1))[0]).last:
            pass
        given, out = random_load(sizes, rng)
        cocotb.start_soon(send(dut, "i", list(map(pack_in, given))))
        assert await receive(dut, "o", len(out)) == list(map(pack_out, out))


@pytest.mark.cocotb
@pytest.mark.parametrize(
    ("lanes", "pes", "vector_size", "weight_bits"),
    [
        (4, 8, 16, 8),
        pytest.param(2, 8, 2, 16, marks=pytest.mark.long),
        pytest.param(8, 8, 8, 8, marks=pytest.mark.long),
    ],
)
def test_shaper(lanes, pes, vector_size, weight_bits):
    sizes = {"lanes": lanes, "pes": pes, "vector_size": vector_size, "weight_bits": weight_bits}
    simulate(Shaper(**sizes, address_bits=ADDRESS_BITS), __file__, **sizes)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.integers(-32768, 32767) | st.sampled_from(EDGES))
def test_two_signed_bytes_make_a_value(value):
    high, low = (int(part_of(np.int16([value]), part)[0]) for part in ("high", "low"))
    assert -128 <= min(high, low) <= max(high, low) <= 127
    assert 256 * high + low == min(value, 32639)

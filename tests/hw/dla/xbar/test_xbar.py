"""The Xbar alone against its reference, with random settings, addresses and gaps."""

import cocotb
import numpy as np
import pytest
from amaranth import signed
from cocotb.triggers import ClockCycles

from kiwicha.hw.config import InputError
from kiwicha.hw.dla.xbar import Xbar, coefficient_bits, coefficient_layout, xbar_latency
from kiwicha.sim.bench import parameters
from kiwicha.sim.drivers import send, start
from tests.hw.dla.packing import join, split
from tests.hw.dla.xbar.draws import Larger, draw, draw_pools, draw_settings, stream_through
from tests.hw.resets import check_reset
from tests.support import simulate

COUNT, DEPTH = 60, 6
SIZES = {"partial_words": DEPTH, "coefficient_words": DEPTH, "residual_words": DEPTH, "meta": 12}
XBARS = {
    "plug_in": {"lanes": 2, "interleave": 2, "primitives": "+larger"},
    "one_lane": {"lanes": 1, "activation_bits": 8, "primitives": "-activation"},
    "wide": {"lanes": 16, "primitives": "-table,-residual"},
}
CLEAR = {"add": 1, "low": -32768, "high": 32767, "slope_fraction": 3}
"""Settings under which the last bit of a coefficient shows, where most random ones would hide it."""


async def fill(dut, port, entries, entry_bits, word_bits):
    """Write a list of entries, in a random order of whole ones."""
    words, parts = (
        split(join(entries, entry_bits), word_bits, len(entries) * entry_bits // word_bits),
        max(entry_bits // word_bits, 1),
    )
    order = np.random.default_rng(0).permutation(np.arange(len(words)).reshape(-1, parts)).ravel().tolist()
    address_bits = len(getattr(dut, f"{port}_payload")) - word_bits
    await send(dut, port, [at | words[at] % (1 << word_bits) << address_bits for at in order])
    # What lies on the port from now on is not valid, and must not be written.
    getattr(dut, f"{port}_payload").value = 0


async def load(dut, rng, options):
    lanes, layout = options["lanes"], coefficient_layout(options["primitives"])
    coefficients = {name: draw(rng, field.shape, (DEPTH, lanes)) for name, field in layout}
    coefficients["bias"] = draw(rng, signed(30), (DEPTH, lanes))
    coefficients["shift"] >>= rng.integers(3, size=(DEPTH, lanes))
    channels = [
        {name: int(each.flat[at]) for name, each in coefficients.items()} for at in range(DEPTH * lanes)
    ]
    entries = [layout.const(channel).as_bits() for channel in channels]
    await fill(dut, "coefficient_fill", entries, coefficient_bits(options["primitives"]), 16 * lanes)
    residuals = draw(rng, signed(options.get("activation_bits", 16)), (DEPTH, lanes))
    await fill(dut, "residual_fill", residuals.ravel(), 16, 16 * lanes)
    await ClockCycles(dut.aclk, Xbar.fill_latency - 1)
    return coefficients, residuals


def draw_words(rng, lanes, interleave):
    """Words that suspend, among those of whole pools. They resume as soon as they may."""
    suspend = rng.permutation(np.arange(COUNT) < 12)
    words = {name: rng.integers(DEPTH, size=COUNT) for name in ("coefficients", "residual", "partial")}
    words |= {name: draw(rng, 1, COUNT) for name in ("pool_first", "pool_last", "resume")}
    words["pool_first"][~suspend], words["pool_last"][~suspend] = draw_pools(rng, COUNT - 12, interleave)
    written = {}
    for at, partial in enumerate(words["partial"]):
        words["resume"][at] = at - written.get(partial, at) >= Xbar.resume_distance and rng.random() < 0.7
        written |= {partial: at} if suspend[at] else {}
    words |= {"suspend": suspend, "padding": rng.random(COUNT) < 0.1, "meta": draw(rng, 12, COUNT)}
    return words | {"sums": draw(rng, signed(32), (COUNT, lanes))}


@cocotb.test()
async def equals_the_reference(dut):
    options, rng = XBARS[parameters()["name"]], np.random.default_rng(2)
    xbar, lanes = Xbar(**SIZES, **options), options["lanes"]
    await check_reset(dut)
    await start(dut)
    table = rng.integers(-16383, 16383, 513)
    segments = [join(segment, 16) for segment in zip(table, np.diff(table), strict=False)]
    await fill(dut, "table_fill", segments, max(32, 16 * lanes), 16 * lanes)
    for case in range(32 // int(lanes**0.5)):
        settings = draw_settings(rng, xbar.settings.shape())
        if case % 4 == 0:
            settings = {name: CLEAR.get(name, 0) for name in settings}
        dut.settings.value = xbar.settings.shape().const(settings).as_bits()
        coefficients, residuals = await load(dut, rng, options)
        words = draw_words(rng, lanes, options.get("interleave", 1))
        fields = [{name: each[at].tolist() for name, each in words.items()} for at in range(COUNT)]
        payloads = [xbar.i.payload.shape().const(each).as_bits() for each in fields]
        answers = await stream_through(dut, rng, payloads, xbar.latency)

        finished = (words["pool_last"] == 1) & ~words["suspend"]
        assert [answer is not None for answer in answers] == finished.tolist()
        got = [xbar.o.payload.shape().from_bits(answer) for answer in answers if answer is not None]
        values, saturated = xbar.reference(words, settings, coefficients, residuals, table)
        assert [split(each.word, 16, lanes) for each in got] == values.tolist()
        assert [each.saturated for each in got] == [join(flags, 1) for flags in saturated]
        assert [each.meta for each in got] == words["meta"][finished].tolist()


@pytest.mark.cocotb
@pytest.mark.parametrize(
    "name", ["plug_in", *(pytest.param(name, marks=pytest.mark.long) for name in ("one_lane", "wide"))]
)
def test_xbar(name):
    simulate(Xbar(**SIZES, **XBARS[name]), __file__, name=name)


def test_layouts_and_latency_follow_from_the_primitives():
    assert (xbar_latency(), coefficient_bits()) == (34, 128)
    assert xbar_latency("-table") == 34 - 6
    # Its own two stages, and one for the bypass.
    assert (xbar_latency([Larger]), coefficient_bits([Larger])) == (34 + 3, 256)


@pytest.mark.parametrize(
    "options",
    [{"lanes": 3}, {"sum_bits": 45}, {"interleave": 0}, {"residual_words": 1.5}, {"primitives": "norm,pool"}],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_parameter_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Xbar(**options)

"""The PE array against its reference, to the bit and the cycle, with gaps at random."""

import re

import cocotb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import PEArray, exact_sum_bits
from kiwicha.sim.bench import parameters
from kiwicha.sim.drivers import start
from kiwicha.sw.dla.blocks import pe_array_reference
from kiwicha.sw.flow import emit
from tests.hw.dla.cycles import extremes, idle, pack, run_amaranth, run_verilog
from tests.hw.dla.packing import fields, join, split
from tests.hw.resets import check_reset
from tests.support import simulate

LONGEST = 6
"""Steps in a window. The sums have just enough bits for that."""


def build(**options):
    widths = {name: options[name] for name in ("activation_bits", "weight_bits", "winograd")}
    sum_bits = exact_sum_bits(products=LONGEST * options["vector_size"], **widths)
    return PEArray(**options, sum_bits=sum_bits, meta=8)


def random_steps(rng, array, windows, depthwise):
    lengths = [LONGEST, LONGEST, *rng.choice([1, 1, 1, 2, 3, LONGEST], windows)]
    count, ends = sum(lengths), np.cumsum(lengths) - 1
    vectors = extremes(rng, array.activation_bits, (count, array.vector_size))
    weights = extremes(rng, array.weight_bits, (count, array.pes, array.vector_size))
    # Small values make sums that nearly tie.
    small = rng.random(count) < 0.2
    vectors[small], weights[small] = vectors[small] % 3 - 1, weights[small] % 3 - 1
    flags = {name: rng.random(count) < 0.8 for name in ("keep_maximum", "padding", "emit")}
    flags["padding"] = ~flags["padding"]
    flags["emit"] &= rng.random(count) < 0.4

    # The first two windows have the largest sum and the least, and are compared.
    vectors[: 2 * LONGEST] = -1 << array.activation_bits - 1
    weights[:LONGEST], weights[LONGEST : 2 * LONGEST] = (
        -1 << array.weight_bits - 1,
        (1 << array.weight_bits - 1) - 1,
    )
    flags["keep_maximum"][ends[:2]], flags["padding"][ends[:2]], flags["emit"][ends[:2]] = (
        True,
        False,
        (False, True),
    )
    if depthwise:
        spacing = array.vector_size // array.history
        lane = np.arange(array.vector_size)
        weights *= ((lane % spacing == 0) & (lane // spacing <= np.arange(count)[:, None]))[:, None]

    kept = False
    for end in ends:
        if flags["emit"][end] and flags["keep_maximum"][end] and not kept:
            flags["padding"][end] = False
        kept = not flags["emit"][end] and (kept or (flags["keep_maximum"][end] and not flags["padding"][end]))
    flags["emit"][-1], flags["padding"][-1] = True, False
    return vectors, weights, {"flush_accumulator": np.isin(range(count), ends), **flags}


def scenario(array, seed, windows):
    """The inputs of each cycle, and the words due at `o` by cycle. Each mode runs with gaps and without."""
    rng, layout = np.random.default_rng(seed), array.i.payload.shape()
    cycles, due, weights_at, free = [], {}, {}, 0
    for depthwise, gaps in [(False, 0.3), (True, 0.3), (False, 0), (True, 0)]:
        if depthwise and not array.history:
            continue
        vectors, weights, flags = random_steps(rng, array, windows, depthwise)
        sums = iter(
            pe_array_reference(vectors, weights, **flags, depthwise=depthwise, winograd=array.winograd)
        )
        for step, vector in enumerate(vectors):
            now, meta = {name: values[step] for name, values in flags.items()}, int(rng.integers(256))
            emitting = now["flush_accumulator"] and now["emit"]
            while rng.random() < gaps or (emitting and len(cycles) < free):
                cycles.append(idle(array.i))
            if emitting:
                free = len(cycles) + array.words
                for word, part in enumerate(next(sums).reshape(array.words, -1)):
                    due[len(cycles) + array.latency + word] = part.tolist(), word, meta
            for pe, own in enumerate(weights[step]):
                late = pe * array.stages // array.pes if array.staggered else 0
                weights_at[len(cycles) + late, pe] = own
            # An array without the mode ignores the flag.
            mode = depthwise if array.history else rng.integers(2)
            cycles.append(
                (
                    1,
                    pack(
                        layout, vector=join(vector, array.activation_bits), depthwise=mode, meta=meta, **now
                    ),
                )
            )
        cycles += [idle(array.i) for _ in range(array.latency + array.words)]

    inputs = []
    for cycle, (valid, payload) in enumerate(cycles):
        rubbish = extremes(rng, array.weight_bits, array.vector_size)
        weights = np.ravel([weights_at.get((cycle, pe), rubbish) for pe in range(array.pes)])
        payload = payload & ~pack(layout, weights=-1) | pack(layout, weights=join(weights, array.weight_bits))
        inputs.append({"i": (valid, payload)})
    return inputs, due


def words_seen(array, seen):
    words = {
        cycle: fields(array.o.payload.shape(), payload)
        for cycle, (valid, payload) in enumerate(seen)
        if valid
    }
    return {
        cycle: (split(word["sums"], array.sum_bits, array.lanes), word["word"], word["meta"])
        for cycle, word in words.items()
    }


async def reset(dut, inputs):
    dut.aresetn.value = 0
    await run_verilog(dut, inputs)
    dut.aresetn.value = 1


@cocotb.test()
async def pe_array(dut):
    await check_reset(dut, "overflow")
    await start(dut)
    array = build(**parameters())
    inputs, due = scenario(array, 0, windows=120)
    assert words_seen(array, await run_verilog(dut, inputs)) == due
    assert not dut.overflow.value

    # A reset drops a result, however far it has come.
    emit = pack(array.i.payload.shape(), flush_accumulator=1, emit=1)
    for cycles in range(array.latency + array.words):
        await run_verilog(dut, [{"i": (1, emit)}, *[{"i": (0, 0)}] * cycles])
        await reset(dut, [{"i": (0, 0)}])
        assert not words_seen(array, await run_verilog(dut, [{"i": (0, 0)}] * array.latency))

    # Each PE in turn gets too long a window of the largest products, or of the least.
    layout, size = array.i.payload.shape(), array.vector_size
    for pe in range(array.pes):
        weights = np.zeros((array.pes, size), int)
        weights[pe] = -128 if pe % 2 else [127, 126] * (size // 2)
        vector = join([-1 << array.activation_bits - 1] * size, array.activation_bits)
        step = pack(layout, vector=vector, weights=join(weights.ravel(), 8))
        flush = pack(layout, flush_accumulator=1)
        each = pe_array_reference(
            [split(vector, array.activation_bits, size)], [weights], True, winograd=array.winograd
        )[0, pe]
        fitting = ((1 << array.sum_bits - 1) - (each > 0)) // abs(each)
        pause = [{"i": (0, step)}] * array.latency
        await run_verilog(dut, [{"i": (1, step)}] * fitting + pause)
        assert not dut.overflow.value
        await run_verilog(dut, [{"i": (1, step)}, *pause])
        assert dut.overflow.value
        # A reset drops the step that would overflow, however far it has come.
        for cycles in range(array.latency):
            await reset(dut, pause[:1])
            await run_verilog(dut, pause)
            assert not dut.overflow.value
            await run_verilog(dut, [{"i": (1, flush)}, *[{"i": (1, step)}] * (fitting + 1), *pause[:cycles]])
        await reset(dut, pause[:1])


PLAIN = {"pes": 4, "vector_size": 4, "activation_bits": 16, "weight_bits": 8, "winograd": False}
ARRAYS = {
    "plain": PLAIN | {"lanes": 2, "stages": 4},
    "winograd": PLAIN | {"vector_size": 8, "lanes": 1, "stages": 2, "staggered": True, "winograd": True},
    "packed": PLAIN | {"activation_bits": 8, "stages": 2, "pack_products": True},
}


@pytest.mark.long
@pytest.mark.cocotb
@pytest.mark.parametrize("name", ARRAYS)
def test_pe_array(name):
    simulate(build(**ARRAYS[name]), __file__, "pe_array", **ARRAYS[name])


@st.composite
def arrays(draw):
    kind = draw(st.sampled_from(["plain", "winograd", "winograd", "packed"]))
    pes = draw(st.sampled_from([2, 4, 6] if kind == "packed" else [1, 2, 3, 4, 6]))
    divisors = [n for n in range(1, pes + 1) if pes % n == 0]
    widths = st.just(8) if kind == "packed" else st.sampled_from([8, 16, 3])
    return {
        "pes": pes,
        "vector_size": draw(st.sampled_from([2, 4, 6] if kind == "winograd" else [1, 3, 4])),
        "activation_bits": draw(widths),
        "weight_bits": draw(widths),
        "lanes": draw(st.sampled_from(divisors)),
        "stages": draw(st.sampled_from([n for n in divisors if kind != "packed" or pes // n % 2 == 0])),
        "staggered": draw(st.booleans()),
        "winograd": kind == "winograd",
        "pack_products": kind == "packed",
    }


def check(options, seed):
    array = build(**options)
    inputs, due = scenario(array, seed, windows=16)
    assert words_seen(array, run_amaranth(array, inputs)) == due


@pytest.mark.long
@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(arrays(), st.integers(0, 1 << 32))
def test_any_array_equals_the_reference(options, seed):
    check(options, seed)


@pytest.mark.parametrize("activation_bits", [8, 16])
@pytest.mark.parametrize("weight_bits", [8, 16])
def test_winograd_at_each_width(activation_bits, weight_bits):
    check(PLAIN | {"winograd": True, "activation_bits": activation_bits, "weight_bits": weight_bits}, 0)


@pytest.mark.parametrize("name", ARRAYS)
def test_the_verilog_has_the_stated_multipliers(name):
    array = build(**ARRAYS[name])
    assert len(re.findall(r" \* ", emit(array).text)) == array.multipliers
    assert array.multipliers == {"plain": 16, "winograd": 20, "packed": 8}[name]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pes": 0}, "pes must be"),
        ({"activation_bits": 16.0}, "activation_bits must be a whole number"),
        ({"lanes": 3}, "lanes must divide pes=8"),
        ({"stages": 16}, "stages must divide pes=8"),
        ({"sum_bits": 16}, "sum_bits must be a whole number from 28"),
        ({"winograd": True, "vector_size": 9}, "must be even"),
        ({"winograd": True, "pack_products": True}, "choose one"),
        ({"pack_products": True}, "8 x 8 bits"),
        ({"pack_products": True, "activation_bits": 8, "stages": 8}, "leaves one over"),
    ],
)
def test_bad_parameters_are_named(options, words):
    with pytest.raises(InputError, match=words):
        PEArray(**options)

"""The graphs, bit by bit, against Python's arithmetic on every value that their inputs can have."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.unrolled.cells import Adder, Lut, Multiplier, Number, Word
from kiwicha.hw.unrolled.graph import Graph
from kiwicha.hw.unrolled.rounding import counted_from, rounded
from kiwicha.hw.unrolled.schedule import Timing
from kiwicha.hw.unrolled.search import signed_digits
from kiwicha.hw.unrolled.staircase import Staircase, climb
from kiwicha.hw.unrolled.sums import weighted_sums
from kiwicha.sw.net.arithmetic import ROUNDINGS

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def values_of(graph, inputs, numbers):
    """`inputs` has an array for each input word. Each word must keep to the range that it claims."""
    wires = {0: 0}

    def write(bits, values):
        wires.update({bit: values >> at & 1 for at, bit in enumerate(bits)})

    def read(bits):
        return sum((wires[bit & ~1] ^ bit & 1) << at for at, bit in enumerate(bits))

    for word, values in inputs.items():
        write(word.bits, values)
    for cell in graph.cells:
        a, b = read(cell.a), read(cell.b)
        write(
            cell.out,
            cell.truth >> a if isinstance(cell, Lut) else {Adder: a + b, Multiplier: a * b}[type(cell)],
        )
    words = [read(number.word.bits) + 0 * values for number in numbers]
    for number, word in zip(numbers, words, strict=True):
        assert number.word.least <= word.min() and word.max() <= number.word.most
    return np.array(
        [number.offset + number.scale * word for number, word in zip(numbers, words, strict=True)]
    )


def test_signed_digits_spell_each_weight_and_are_never_neighbours():
    weights = np.arange(-300, 301)
    digits = signed_digits(weights)
    assert np.array_equal(digits @ (1 << np.arange(digits.shape[1])), weights)
    assert not (digits[:, 1:] * digits[:, :-1]).any()


@quick
@given(st.integers(0, 1 << 30), st.integers(1, 9), st.integers(1, 11), st.sampled_from([0, 0, 50]))
def test_no_sum_is_wrong_even_at_its_extremes(seed, bits, weight_bits, dsps):
    random, graph = np.random.default_rng(seed), Graph()
    weights = random.integers(-(1 << weight_bits), 1 << weight_bits, random.integers(1, 10, 2)) // 2
    words = [Word.of(graph.wires(bits)) for _ in weights]
    scales, offsets = random.choice([1, 1, -1, 3], len(words)), random.integers(-9, 9, len(words))
    numbers = [Number(*each) for each in zip(words, scales.tolist(), offsets.tolist(), strict=True)]
    worst = np.hstack([weights * scales[:, None] > 0, weights * scales[:, None] < 0]) * words[0].most
    x = np.hstack([worst, random.integers(0, 1 << bits, (len(words), 50))])
    sums = weighted_sums(graph, numbers, weights, dsps)
    expected = weights.T @ (x * scales[:, None] + offsets[:, None])
    assert np.array_equal(values_of(graph, dict(zip(words, x, strict=True)), sums), expected)
    assert sum(cell.dsps for cell in graph.cells) <= dsps
    assert [each.ends for each in sums] == [(row.min(), row.max()) for row in expected]


def test_outputs_share_their_sums_and_dsp_blocks_save_luts():
    weights = np.random.default_rng(0).integers(-31, 32, (32, 32))
    luts, adders = {}, {}
    for dsps in 0, 100:
        graph = Graph()
        weighted_sums(graph, [Number(Word.of(graph.wires(6))) for _ in weights], weights, dsps)
        luts[dsps], adders[dsps] = sum(cell.luts for cell in graph.cells), len(graph.cells)
    assert adders[0] < 0.6 * np.count_nonzero(signed_digits(weights))
    assert luts[100] < luts[0] - 700


numbers = st.tuples(st.integers(1, 10), st.sampled_from([1, -1, 2, -8, 3, -5]), st.integers(-3000, 3000))


@pytest.mark.parametrize("rounding", [name for name in ROUNDINGS if not name.startswith("not_")])
@quick
@given(numbers, st.integers(-1, 6), st.integers(-70, 20), st.integers(0, 300))
def test_rounding_and_clipping(rounding, number, shift, low, span):
    graph, (bits, scale, offset) = Graph(), number
    word, x = Word.of(graph.wires(bits)), np.arange(1 << bits)
    offset = offset // 8 - scale * (1 << bits - 1)
    made = rounded(graph, Number(word, scale, offset), shift, rounding, low, low + span)
    expected = np.clip(ROUNDINGS[rounding]((x * scale + offset) / 2.0**shift), low, low + span)
    assert np.array_equal(values_of(graph, {word: x}, [made])[0], expected)


@quick
@given(numbers, st.integers(0, 99))
def test_a_number_counts_from_any_base(number, below):
    graph, (bits, scale, offset) = Graph(), number
    word, x = Word.of(graph.wires(bits)), np.arange(1 << bits)
    base = (x * scale + offset).min() - below
    made = Number(counted_from(graph, Number(word, scale, offset), int(base)))
    assert np.array_equal(values_of(graph, {word: x}, [made])[0], x * scale + offset - base)


FUNCTIONS = {"line": lambda x: x, "leaky": lambda x: np.maximum(x, x / 8), "tanh": np.tanh, "wave": np.sin}


@pytest.mark.parametrize("name", FUNCTIONS)
@quick
@given(
    st.integers(1, 13),
    st.sampled_from([2, 4, -8, 2.7, -11.3]),
    st.integers(1, 40),
    st.sampled_from([0, 0.5, 0.31]),
)
def test_any_function_is_exact(name, bits, gain, most, bias):
    def levels(x):
        return np.clip(np.rint(16 * FUNCTIONS[name](gain * (x / 2**bits - 0.5)) + bias), -most, most).astype(
            int
        )

    graph = Graph()
    word, x = Word.of(graph.wires(bits)), np.arange(1 << bits)
    made = climb(graph, word, Staircase.of(levels, 0, word.most))
    assert np.array_equal(values_of(graph, {word: x}, [made])[0], levels(x))


def test_the_steps_of_a_wide_word_are_found_exactly():
    stairs = Staircase.of(lambda x: np.clip((x - 12345) // 1_000_003, 0, 200), 0, 1 << 40)
    assert stairs.thresholds.tolist() == [12345 + 1_000_003 * level for level in range(1, 201)]


@pytest.mark.parametrize("count", [1, 2, 5, 40])
def test_no_cell_is_placed_before_one_that_it_reads(count):
    graph, weights = Graph(), np.random.default_rng(1).integers(-31, 32, (12, 12))
    sums = weighted_sums(graph, [Number(Word.of(graph.wires(6))) for _ in weights], weights)
    timing = Timing(graph.cells)
    stages = timing.place(count, [bit for each in sums for bit in each.word.bits])
    born = {bit: stage for cell, stage in zip(graph.cells, stages, strict=True) for bit in cell.out}
    for cell, stage in zip(graph.cells, stages, strict=True):
        assert max(born.get(bit, 0) for bit in cell.sources()) <= stage < count
    assert timing.period(count) <= timing.period(1) / count + timing.period(1000)

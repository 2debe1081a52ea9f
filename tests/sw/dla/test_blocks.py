"""The references of the blocks, against onnxruntime's operators and numpy's own bytes."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import exact_sum_bits, stored_taps, winograd_offset, winograd_pair_offsets
from kiwicha.sw.dla.blocks import (
    filter_buffers_reference,
    pack_words,
    pe_array_reference,
    stream_buffer_reference,
)

QUICK = settings(max_examples=20, deadline=None, derandomize=True, database=None)
SEEDS = st.integers(0, 1 << 32)


def onnx_node(kind, *arrays, **attributes):
    """In float32, which is exact for the sums of these tests."""
    feeds = {f"x{n}": np.asarray(array, np.float32) for n, array in enumerate(arrays)}
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        for names in (feeds, "y")
    ]
    graph = helper.make_graph([helper.make_node(kind, list(feeds), ["y"], **attributes)], kind, *ends)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


@QUICK
@given(SEEDS, st.integers(1, 4), st.booleans())
def test_the_blocks_together_make_a_padded_convolution_and_pool(seed, taps, winograd):
    rng, (length, channels, pes) = np.random.default_rng(seed), (12, 4, 3)
    signal, weights = (
        rng.integers(-999, 999, (length, channels)),
        rng.integers(-128, 128, (taps, pes, channels)),
    )
    convolved = onnx_node("Conv", signal.T[None], weights.transpose(1, 2, 0), pads=[taps - 1, 0])
    expected = onnx_node("MaxPool", convolved, kernel_shape=[3], strides=[2], pads=[1, 1])[0].T

    output, member, tap = np.indices((len(expected), 3, taps)).reshape(3, -1)
    window = 2 * output + member - 1
    pixel = window + tap - (taps - 1)
    samples, filters = pack_words(signal, bits=16, word_bits=32), pack_words(weights, bits=8, word_bits=24)
    sums = pe_array_reference(
        stream_buffer_reference(samples, pixel * channels, (pixel >= 0) * 15, vector_size=channels, lanes=2),
        filter_buffers_reference(filters, tap, pes=pes, vector_size=channels, word_bits=24),
        tap == taps - 1,
        emit=member == 2,
        keep_maximum=True,
        padding=(window < 0) | (window >= length),
        winograd=winograd,
    )
    assert np.array_equal(sums - winograd * winograd_offset(weights).sum(axis=0), expected)


@QUICK
@given(SEEDS, st.integers(1, 4), st.booleans())
def test_the_depthwise_mode_is_a_grouped_convolution(seed, pes, winograd):
    rng, (length, size) = np.random.default_rng(seed), (10, 6)
    spacing = 2 if winograd else 1
    signal, taps = rng.integers(-999, 999, (length, size)), rng.integers(-128, 128, (pes, size // spacing))
    weights = np.zeros((length, pes, size), int)
    weights[..., ::spacing] = taps
    expected = onnx_node(
        "Conv", signal.T[None, :pes], taps[:, None, ::-1], group=pes, pads=[len(taps.T) - 1, 0]
    )
    sums = pe_array_reference(signal, weights, True, depthwise=True, winograd=winograd)
    assert np.array_equal(sums, expected[0].T)


@QUICK
@given(SEEDS, st.integers(1, 3), st.booleans())
def test_paired_steps_make_a_convolution(seed, threes, winograd):
    rng, (outputs, channels, pes) = np.random.default_rng(seed), (6, 4, 3)
    signal = rng.integers(-999, 999, (outputs + 3 * threes - 1, channels))
    weights = rng.integers(-128, 128, (3 * threes, pes, channels))
    expected = onnx_node("Conv", signal.T[None], weights.transpose(1, 2, 0))[0].T

    taps = weights.reshape(threes, 3, pes, channels).swapaxes(0, 1)
    pair, three, step = np.indices((outputs // 2, threes, 4)).reshape(3, -1)
    vectors, flush = signal[2 * pair + 3 * three + step], (three == threes - 1) & (step == 3)
    sums = pe_array_reference(
        vectors, stored_taps(taps)[step % 3, three], flush, paired=True, winograd=winograd
    )
    offsets = np.tile(winograd_pair_offsets(taps).sum(axis=1), (outputs // 2, 1))
    assert np.array_equal(sums - winograd * offsets, expected)


@QUICK
@given(SEEDS, st.sampled_from([8, 16]))
def test_words_are_the_little_endian_bytes_of_an_array(seed, bits):
    raw = np.random.default_rng(seed).bytes(512)
    words, values = np.frombuffer(raw, "<u8").tolist(), np.frombuffer(raw, f"<i{bits // 8}")
    assert pack_words(values, bits=bits, word_bits=64) == words
    weights = values.reshape(-1, 2, 8)
    assert np.array_equal(
        filter_buffers_reference(words, [3, 0], pes=2, vector_size=8, weight_bits=bits), weights[[3, 0]]
    )
    held = values[:: 16 // bits]
    vector = stream_buffer_reference(words, 250, (1 << 64) - 2, vector_size=64, bits=bits)
    assert vector.tolist() == [0, *held[251:], *held[:58]]


@QUICK
@given(st.lists(st.tuples(*[st.integers(-32768, 32767)] * 4), min_size=1, max_size=8))
def test_the_offset_is_what_winograds_products_leave_over(pairs):
    left_over = sum((x0 + w1) * (x1 + w0) - x0 * x1 - x0 * w0 - x1 * w1 for x0, x1, w0, w1 in pairs)
    assert winograd_offset(np.array(pairs, np.int16)[:, 2:].ravel()) == left_over


@pytest.mark.parametrize("winograd", [False, True])
@pytest.mark.parametrize(("activation_bits", "weight_bits"), [(8, 8), (8, 16), (16, 8), (16, 16)])
def test_exact_sum_bits_just_hold_the_most_negative_operands(activation_bits, weight_bits, winograd):
    vectors, weights = np.full((1, 48), -1 << activation_bits - 1), np.full((1, 1, 48), -1 << weight_bits - 1)
    largest = pe_array_reference(vectors, weights, True, winograd=winograd).item()
    bits = exact_sum_bits(
        products=48, activation_bits=activation_bits, weight_bits=weight_bits, winograd=winograd
    )
    assert 1 << bits - 2 <= largest < 1 << bits - 1


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: pack_words([128], bits=8, word_bits=64), "128 does not fit 8 signed bits"),
        (lambda: pack_words([0.5], bits=8, word_bits=64), "must be integers"),
        (lambda: winograd_offset([1, 2, 3]), "even last axis"),
        (lambda: stored_taps([1, 2]), "first axis of 3"),
        (lambda: pe_array_reference([[1]], [[[1]]], True, paired=True), "must come in fours"),
        (lambda: pe_array_reference([[1, 2]], [[1, 2]], True), r"\[step\]\[pe\]\[lane\]"),
        (lambda: pe_array_reference([[1]], [[[1], [1]]], True, depthwise=True), "each of 2 PEs"),
        (lambda: pe_array_reference([[1]], [[[1]]], True, keep_maximum=True, padding=True), "but padding"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()

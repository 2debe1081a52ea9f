"""Products of tensors, Softmax, masks and transposes on the core, held to onnxruntime on unseen frames."""

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.compare import float_outputs, warnings_logged
from bench.models.sequences import tried
from kiwicha.hw.dla import DlaConfig
from kiwicha.sw.dla import Runner, compile_model
from kiwicha.sw.net.quantize import snr_db

FRAMES, TOKENS, WIDTH = 18, 11, 12


class Graph(Net):
    """Keeps frames for each of its inputs. `x` is a sequence of tokens."""

    def __init__(self, tokens=TOKENS):
        super().__init__(opset=18)
        self.frames, self.tokens = {}, tokens
        self.x = self.normal(tokens, WIDTH)

    def given(self, values):
        name = f"input{len(self.frames)}"
        self.frames[name] = values.astype("f4") if values.dtype.kind == "f" else values
        return self.input([1, *values.shape[1:]], name, self.frames[name].dtype)

    def normal(self, *shape):
        return self.given(self.rng.normal(size=(FRAMES, *shape)))

    def present(self, least=1):
        """(frame, token), true where it is no padding. Each length comes in turn."""
        lengths = least + np.arange(FRAMES) * 5 % (self.tokens + 1 - least)
        return np.arange(self.tokens) < lengths[:, None]

    def dense(self, x, outputs=WIDTH, inputs=WIDTH):
        return self.Add(self.MatMul(x, self.weights(inputs, outputs, terms=2 * inputs)), self.bias(outputs))

    def heads(self, x, count):
        return self.Transpose(self.Reshape(x, [1, -1, count, WIDTH // count]), perm=[0, 2, 1, 3])

    def attention(self, heads=2, *, x=None, scores=lambda s: s, shares=lambda p: p, turn=lambda q: q):
        packed = self.Split(self.dense(x or self.x, 3 * WIDTH), axis=2, num_outputs=3, outputs=3)
        q, k, v = (self.heads(each, heads) for each in packed)
        products = self.MatMul(turn(q), self.Transpose(turn(k), perm=[0, 1, 3, 2]))
        weights = shares(self.Softmax(scores(self.Mul(products, (WIDTH // heads) ** -0.5))))
        mixed = self.Transpose(self.MatMul(weights, v), perm=[0, 2, 1, 3])
        return self.dense(self.Reshape(mixed, [1, -1, WIDTH]))

    def trial(self, *outputs, **options):
        return tried(self.model(*outputs), self.frames, **options)


def padded(fill):
    def build(g):
        present = g.given(g.present()[:, None, None])
        return g.attention(scores=lambda s: g.Where(present, s, fill))

    return build


def rows_all_masked(fill, shares=lambda g, p: p):
    def build(g):
        pairs = g.given(g.present()[:, None, None] & g.present()[:, None, :, None])
        return g.attention(
            scores=lambda s: g.Add(s, g.Where(pairs, 0.0, fill)), shares=lambda p: shares(g, p)
        )

    return build


def bias_and_mask_as_input(g):
    bias = np.where(g.present()[:, None, None], g.rng.normal(size=(FRAMES, 2, TOKENS, TOKENS)), -1e9)
    return g.attention(scores=lambda s: g.Add(s, g.given(bias)))


def pair_bias(g):
    bias = g.conv(g.normal(3, TOKENS, TOKENS), 2, 3, 1, 1)
    return g.attention(scores=lambda s: g.Add(s, bias))


def rotary(g):
    angles = np.tile(np.outer(np.arange(TOKENS), [1, 0.3, 0.1]), 2)

    def turn(x):
        first, second = g.Split(x, axis=3, num_outputs=2, outputs=2)
        return g.Add(g.Mul(x, np.cos(angles)), g.Mul(g.Concat(g.Neg(second), first, axis=3), np.sin(angles)))

    return g.attention(turn=turn)


def class_token(g):
    patches = g.conv(g.normal(3, 8, 6), WIDTH, 3, 2, 2, strides=[2, 2])
    tokens = g.Transpose(g.Reshape(patches, [1, WIDTH, -1]), perm=[0, 2, 1])
    x = g.Add(g.Concat(g.rng.normal(size=(1, 1, WIDTH)), tokens, axis=1), g.rng.normal(size=(13, WIDTH)))
    return g.dense(g.Gather(g.Add(x, g.attention(x=x)), 0, axis=1))


def windows(g):
    image = g.Transpose(g.conv(g.normal(3, 4, 6), WIDTH, 3, 1, 1), perm=[0, 2, 3, 1])
    cut = g.Reshape(g.Transpose(g.Reshape(image, [2, 2, 2, 3, WIDTH]), perm=[0, 2, 1, 3, 4]), [4, 6, WIDTH])
    scores = g.MatMul(g.dense(cut), g.Transpose(g.dense(cut), perm=[0, 2, 1]))
    return g.Add(cut, g.MatMul(g.Softmax(g.Mul(scores, 0.3)), g.dense(cut)))


def shares_on_the_right(g):
    """As a GAN's self-attention is written."""
    image = g.conv(g.normal(3, 4, 5), 8, 3, 1, 1)
    f, k, h = (g.Reshape(g.conv(image, size, 8, 1, 1), [1, size, 20]) for size in (2, 2, 8))
    shares = g.Softmax(g.Mul(g.MatMul(g.Transpose(f, perm=[0, 2, 1]), k), 0.2), axis=1)
    return g.conv(g.Add(image, g.Reshape(g.MatMul(h, shares), [1, 8, 4, 5])), 4, 8, 3, 3)


def masked_mean(g):
    weights = g.given(g.present()[..., None].astype("f4"))
    sums, counts = (g.ReduceSum(each, [1], keepdims=0) for each in (g.Mul(g.dense(g.x), weights), weights))
    return g.dense(g.Div(sums, counts))


def spatial_gate(g):
    image = g.conv(g.normal(3, 6, 5), 24, 3, 1, 1)
    both = g.Concat(g.ReduceMax(image, [1]), g.ReduceMean(image, [1]), axis=1)
    return g.Mul(image, g.Sigmoid(g.conv(both, 1, 2, 3, 3, pads=[1] * 4)))


def gram(g):
    x = g.dense(g.x)
    return g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))


CAUSAL = np.triu(np.full((TOKENS, TOKENS), -np.inf), 1)
GRAPHS = {
    "three heads": lambda g: g.attention(3),
    "sharp": lambda g: g.attention(scores=lambda s: g.Mul(s, 20.0)),
    "causal": lambda g: g.attention(scores=lambda s: g.Add(s, CAUSAL)),
    "padded": padded(-np.inf),
    "empty rows are even": rows_all_masked(-1e9),
    "empty rows keep their scores": rows_all_masked(-1e4),
    "empty rows are zero": rows_all_masked(-np.inf, lambda g, p: g.Where(g.IsNaN(p), 0.0, p)),
    "bias and mask as an input": bias_and_mask_as_input,
    "pair bias": pair_bias,
    "rotary positions": rotary,
    "class token": class_token,
    "windows": windows,
    "shares on the right": shares_on_the_right,
    "Softmax over tokens": lambda g: g.ReduceSum(g.Mul(g.x, g.Softmax(g.dense(g.x), axis=1)), [1]),
    "mean over a mask": masked_mean,
    "filled with a number": lambda g: g.dense(g.Where(g.given(g.present()[..., None]), 0.5, g.dense(g.x))),
    "a gate for each pixel": spatial_gate,
    "a tensor times itself": gram,
    "two inputs": lambda g: g.MatMul(g.x, g.normal(WIDTH, 5)),
    "a stack of constants": lambda g: g.MatMul(g.heads(g.dense(g.x), 3), g.weights(3, 4, 7)),
    "a vector": lambda g: g.MatMul(g.dense(g.x), g.Reshape(g.dense(g.normal(WIDTH)), [-1])),
    "a norm of each head": lambda g: g.attention(turn=lambda q: g.LayerNormalization(q, np.ones(6))),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_it_is_one_job_on_the_core(name):
    graph = Graph()
    trial = graph.trial(GRAPHS[name](graph))
    assert (trial.program.jobs, trial.program.host_ops, trial.beyond) == (1, [], 0)
    assert trial.snr_db > (28 if name == "sharp" else 33)


@pytest.mark.long
@pytest.mark.parametrize("name", GRAPHS)
def test_the_verilog_and_c_equal_the_reference(name):
    graph = Graph()
    assert graph.trial(GRAPHS[name](graph)).on_verilog(stall=0.2).cycles


@pytest.mark.parametrize("sharpness", [0.05, 4.0])
def test_long_rows_keep_their_sums(sharpness):
    graph = Graph(tokens=300)
    trial = graph.trial(graph.attention(1, scores=lambda s: graph.Mul(s, sharpness)))
    assert not (trial.program.host_ops or trial.beyond)
    assert trial.snr_db > 33


def test_products_get_two_bytes_where_that_gains():
    graph = Graph()
    output = graph.attention(scores=lambda s: graph.Mul(s, 4.0))
    with warnings_logged() as said:
        cured = graph.trial(output)
    assert "two bytes" in said[0]
    assert cured.snr_db > graph.trial(output, accept_loss=True).snr_db + 3


def test_no_pass_only_scales():
    graph = Graph()
    layers = graph.trial(graph.attention(), accept_loss=True).program._network.layers
    # Q, K, V, two products and the output; then a row's maximum, its exponentials and their sum.
    assert [bool(layer.macs) for layer in layers].count(False) == 3
    assert len(layers) == 9


def test_a_transpose_costs_about_what_moving_its_values_does():
    graph = Graph(tokens=240)
    output = graph.dense(graph.Transpose(graph.dense(graph.x), perm=[0, 2, 1]), 4, 240)
    program = graph.trial(output).program
    assert program.estimated_cycles < 8 * 240 * WIDTH / program.config.lanes


def test_a_norm_has_no_error_of_gain_beside_a_huge_token():
    net, x = Net(), np.random.default_rng(0).normal(size=(6, 20, 96)).astype("f4")
    x[:, 3, 7] = 500
    trial = tried(net.model(net.LayerNormalization(net.input([1, 20, 96]), np.ones(96))), {"x": x})
    assert trial.snr_db > 50


@pytest.mark.parametrize(("tokens", "host_ops"), [(17, []), (40, ["Softmax"])])
def test_the_calibration_may_have_another_length(tokens, host_ops):
    graph = Graph()
    model = graph.model(graph.attention())
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "tokens"
    x = graph.rng.normal(size=(4, tokens, WIDTH)).astype("f4")
    program = compile_model(model, graph.frames, example=x[:2])
    (result,) = Runner(program, "reference").run(x).outputs.values()
    assert program.host_ops == host_ops
    assert snr_db(*float_outputs(model, x).values(), result) > 33


def test_a_final_softmax_stays_on_the_host():
    graph = Graph()
    assert compile_model(graph.model(graph.Softmax(graph.dense(graph.x))), graph.frames).host_ops == [
        "Softmax"
    ]


@pytest.mark.parametrize("options", [{"config": DlaConfig(products=False)}, {"on_host": ["Softmax"]}])
def test_the_host_takes_what_the_core_may_not(options):
    graph = Graph()
    trial = graph.trial(padded(-1e9)(graph), **options)
    assert {"MatMul", "Softmax"}.intersection(trial.program.host_ops)
    assert trial.snr_db > 33

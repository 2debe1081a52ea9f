"""Integer networks with products, transposes and each row's statistics: their sums, files and costs."""

import contextlib
import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.models.compare import run_both
from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.sw.device import open_device
from kiwicha.sw.dla import Program, Runner, matrices, windows
from kiwicha.sw.dla.format.container import read_sections, write_sections
from kiwicha.sw.dla.network import Axis, Feed, Fetch, Geometry, Matrices, Port, Product, View
from kiwicha.sw.dla.program import scheduled
from kiwicha.sw.dla.runtime.driver import Driver
from tests.hw.dla.random_layers import CONFIGS
from tests.hw.dla.random_products import ProductBuilder, random_products
from tests.hw.dla.test_random_layers import check, run

QUICK = settings(max_examples=25, deadline=None, derandomize=True, database=None)
SIZE = st.integers(1, 5)
PAIRED = CONFIGS["paired"]


def along_channels(heads, columns):
    return Matrices(np.array([(0, head * columns) for head in range(heads)]))


@QUICK
@given(SIZE, SIZE, SIZE, SIZE)
def test_attention_s_products_are_einsum_s(heads, queries, keys, width):
    rng = np.random.default_rng(0)
    q, k, v = (rng.integers(-99, 99, (2, rows, heads, width)) for rows in (queries, keys, keys))
    tokens, scores = along_channels(heads, width), Matrices(np.array([(h, 0) for h in range(heads)]), heads)

    def multiply(source, factor, product, shape):
        target = np.zeros((2, 1, *shape), int)
        flat = factor.reshape(2, 1, 1, keys, -1)
        matrices.write(target, product, matrices.multiply(source, flat, product))
        return target

    first = Product(queries, width, keys, tokens, scores, tokens, transposed=True)
    s = multiply(q.reshape(2, 1, 1, queries, -1), k, first, (queries, heads, keys))
    assert np.array_equal(s[:, 0], np.einsum("fqhd,fkhd->fqhk", q, k))
    o = multiply(s, v, Product(queries, keys, width, scores, tokens, tokens), (queries, 1, heads * width))
    assert np.array_equal(o.reshape(q.shape), np.einsum("fqhk,fkhd->fqhd", s[:, 0], v))


@QUICK
@given(SIZE, SIZE, SIZE)
def test_a_channel_pool_gives_each_row_s_maximum(outputs, members, stride):
    stride = min(stride, outputs)
    values = np.random.default_rng(0).normal(size=(2, 1, 3, 2, (members - 1) * stride + outputs))
    pool = {"channel_pool": members, "channel_stride": stride}
    geometry = Geometry(0, 1, (Axis(), Axis(3), Axis(2)), np.arange(outputs)[None], **pool)
    sums = windows.convolve(values, np.eye(outputs).reshape(outputs, outputs, 1, 1, 1), geometry)
    assert np.array_equal(windows.pool(sums, geometry, np.maximum).max(axis=-1), values.max(axis=-1))


def one_layer(config, rows, inner, columns, *, factor=False, transposed=False, part="high"):
    """A program of one product or move, as `random_products` gives it."""
    builder, whole = ProductBuilder(0, config, 1), along_channels(1, 0)
    source = builder.feed((1, 1, *(rows, inner)[:: -1 if transposed and not factor else 1]))
    weights = builder.feed((1, 1, *(inner, columns)[:: -1 if transposed else 1])) if factor else None
    product = Product(rows, inner, columns, whole, whole, whole if factor else None, None, transposed, part)
    geometry = Geometry.of_product(product, source, builder.tensor((1, 1, rows, columns)), weights)
    builder.last = builder.add(geometry, np.zeros((columns, 0, 1, 1, 1), np.int8))
    return builder.finish()


@pytest.mark.parametrize(("rows", "columns"), [(240, 8), (8, 240), (96, 100)])
def test_a_transpose_costs_about_what_a_move_does(rows, columns):
    config = DlaConfig()

    def cycles(transposed):
        network, image, fed, expected = one_layer(config, rows, columns, columns, transposed=transposed)
        with open_device(DlaCore, config, memory="dram", memory_bytes=image.memory_bytes) as device:
            run(driver := Driver(device, config, image), network, fed, expected)
            assert sum(image.jobs[0].estimates) == pytest.approx(driver.cycles, rel=0.05)
            return driver.cycles

    assert cycles(transposed=True) < 1.25 * cycles(transposed=False)


@pytest.mark.parametrize(
    ("changes", "layer", "words"),
    [
        ({"products": False}, {"factor": True}, "multiplies two tensors, and the core has products=False"),
        ({"products": False}, {"transposed": True}, "transposes a tensor, and the core has products=False"),
        ({}, {"factor": True, "part": "whole"}, "need weight_bits=16"),
        ({"filter_kib": 1}, {"factor": True}, "hold 128; raise filter_kib"),
    ],
)
def test_what_a_core_cannot_do_is_refused_by_name(changes, layer, words):
    with pytest.raises(InputError, match=words):
        one_layer(DlaConfig(**changes), 3, 130, 130, **layer)


@pytest.mark.long
def test_a_core_without_products_still_moves():
    config = dataclasses.replace(CONFIGS["narrow"], products=False)
    check(config, 0, one_layer(config, 9, 17, 17))


def whole_program(seed, config):
    """A random network with inputs and outputs, a frame for it, and its results."""
    network, _, fed, expected = random_products(seed, config)
    steps, inputs, outputs = [], [], []
    for step in network.steps:
        if isinstance(step, Feed | Fetch):
            tensor = step.target if isinstance(step, Feed) else step.view.source
            port = Port(f"t{tensor}", (1, *network.tensors[tensor].shape), "float32")
            index = np.arange(np.prod(port.shape)).reshape(port.shape)
            if isinstance(step, Feed):
                inputs.append(port)
                step = Feed(View(port.name, index[0]), tensor)
            else:
                outputs.append(port)
                step = Fetch(View(tensor, index), port.name, "float32")
        steps.append(step)
    network = dataclasses.replace(network, inputs=tuple(inputs), outputs=tuple(outputs), steps=tuple(steps))
    frames = {port.name: fed[int(port.name[1:])].astype(np.float32) for port in inputs}
    results = {port.name: expected.read(int(port.name[1:])) for port in outputs}
    return Program(config, network, scheduled(network, config, 1, lambda *_: None)), frames, results


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [0, 4, 9, 12])
def test_a_saved_program_runs_from_python_and_from_c(seed):
    program, frames, results = whole_program(seed, PAIRED)
    outputs = run_both(program, frames, accept_loss=True).outputs
    assert all(np.array_equal(outputs[name], values) for name, values in results.items())


@pytest.mark.long
def test_random_networks_pass_the_checks_of_a_file(tmp_path):
    for seed in range(30):
        whole_program(seed, PAIRED)[0].save(tmp_path / "a.program")
        assert Program.load(tmp_path / "a.program").config == PAIRED


def _leaves(stored):
    """Each object or list, with the key of each number, flag or text in it."""
    for key, value in stored.items() if isinstance(stored, dict) else enumerate(stored):
        yield from _leaves(value) if isinstance(value, dict | list) else [(stored, key)]


@pytest.mark.long
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [4, 9, 12])
def test_a_damaged_geometry_is_refused_or_harmless(seed, tmp_path):
    (program, frames, _), path = whole_program(seed, PAIRED), tmp_path / "a.program"
    program.save(path)
    _, sections = read_sections(path)
    # With another fingerprint the network is scheduled again.
    core = json.dumps(json.loads(sections["core"]) | {"fingerprint": 0}).encode()
    network, rng, refused = json.loads(sections["network"]), np.random.default_rng(seed), 0
    geometries = [step["layer"]["geometry"] for step in network["steps"] if "layer" in step]
    new = [each for each in geometries if each.keys() & {"product", "per_pixel", "channel_pool"}]
    leaves = [leaf for each in new for leaf in _leaves({k: v for k, v in each.items() if k == "product"})]
    leaves += [
        (each, key) for each in new for key in ("factor", "other", "per_pixel", "channel_pool", "product")
    ]
    for at in rng.integers(len(leaves), size=80):
        holder, key = leaves[at]
        before = holder.copy()
        holder[key] = [-1, 0, 1, 2, 7, 1 << 30, 1 << 62, None, "x"][rng.integers(9)]
        write_sections(path, sections | {"core": core, "network": json.dumps(network).encode()})
        holder.clear()
        holder.update(before) if isinstance(holder, dict) else holder.extend(before)
        try:
            damaged = Program.load(path)
        except InputError:
            refused += 1
            continue
        with contextlib.suppress(InputError):
            Runner(damaged, "reference", accept_loss=True).run(frames)
    assert refused > 40

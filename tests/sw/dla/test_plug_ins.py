"""A user's primitive, from ONNX through the file to the reference and the Verilog."""

import dataclasses
import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest
from amaranth import Mux, signed

from bench.models.builder import Net
from bench.models.compare import float_outputs, run_both, through_file
from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.xbar import Primitive
from kiwicha.hw.dla.xbar.primitive import KNOWN
from kiwicha.sw.dla import Runner, compile_model, inspect_model
from kiwicha.sw.dla.reference import added_primitives, pools_early
from kiwicha.sw.explore import explore
from kiwicha.sw.net.quantize import snr_db
from tests.support import ROOT, kiwicha

EXAMPLE = ROOT / "examples/dla/maxout.py"
Maximum = runpy.run_path(str(EXAMPLE))["Maximum"]
FRAMES = np.random.default_rng(0).normal(size=(6, 4, 8, 8)).astype(np.float32)
FLOORS = np.linspace(-1, 0.5, 8).reshape(8, 1, 1)


class Floor(Primitive):
    """`max(x, floor) + lift`, with a floor for each channel."""

    name = "floor"
    settings = {"lift": signed(16)}  # noqa: RUF012
    coefficients = {"floor": signed(16)}  # noqa: RUF012
    patterns = (
        ("Add", ("Max", "x", "floor"), "lift"),
        ("Mul", ("Max", "x", "floor"), 1),
        ("Max", "x", "floor"),
    )

    def accepts(self, constants):
        return constants["floor"].size > 1 and np.size(constants.get("lift", 0)) == 1

    def quantize(self, constants, scale, other_scale):
        lift = constants["lift"][0] if "lift" in constants else 0
        return {"floor": np.maximum(constants["floor"] / scale, -(2**15)), "lift": lift / scale}

    def reference(self, x, fields):
        return x.with_value(np.maximum(x.value, fields["floor"]) + fields["lift"])

    def hardware(self, s, x, fields):
        floor = fields["floor"].now
        return x.with_value(s.register(Mux(x.value.now > floor, x.value.now, floor) + fields["lift"].now))

    def never_decreases(self, fields):
        return True


CONFIG = DlaConfig(vector_size=4, pes=4, data_bits=32, stream_kib=1, filter_kib=1, xbar_words=32)
CONFIG = CONFIG.with_primitives(Floor, Maximum)
POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}
# For each: what follows a convolution `y` of `x`, and the operators of each layer that has a primitive.
MODELS = {
    "fused": (lambda n, x, y: n.Add(0.3, n.Max(FLOORS, y)), ["Conv Max Add"]),
    "number": (lambda n, x, y: n.Mul(n.Max(y, FLOORS), 1.0), ["Conv Max Mul"]),
    "other_number": (lambda n, x, y: n.Mul(n.Max(y, FLOORS), 2.0), ["Conv Max"]),
    "after_norm": (lambda n, x, y: n.Max(n.norm(n.Relu(y), 8), FLOORS), ["Conv Relu BatchNormalization Max"]),
    "after_clip": (lambda n, x, y: n.Max(n.Clip(y, -0.5, 1.0), FLOORS), ["Conv Clip Max"]),
    "after_table": (lambda n, x, y: n.Max(n.Tanh(y), FLOORS), ["Max"]),
    "before_table": (lambda n, x, y: n.Tanh(n.Max(y, FLOORS)), ["Conv Max"]),
    "twice": (lambda n, x, y: n.Max(n.Max(y, FLOORS), FLOORS[::-1]), ["Conv Max", "Max"]),
    "max_pool": (lambda n, x, y: n.MaxPool(n.Max(y, FLOORS), **POOL), ["Conv Max MaxPool"]),
    "average": (lambda n, x, y: n.GlobalAveragePool(n.Max(y, FLOORS)), ["Conv Max GlobalAveragePool"]),
    "on_the_input": (lambda n, x, y: n.conv(n.Max(x, FLOORS[:4]), 8, 4, 3, 3), ["Max"]),
    "small_result": (lambda n, x, y: n.Max(n.Sub(y, 4.0), FLOORS / 4), ["Conv Sub Max"]),
    "joined": (lambda n, x, y: n.Concat(n.Max(y, FLOORS), n.conv(x, 4, 4, 3, 3), axis=1), ["Conv Max"]),
    "dense": (
        lambda n, x, y: n.Reshape(
            n.Max(n.MatMul(n.Flatten(y), n.weights(288, 8) / 6), FLOORS.ravel()), [1, 2, 2, 2]
        ),
        ["MatMul Max"],
    ),
    "two_tensors": (lambda n, x, y: n.Max(y, n.conv(x, 8, 4, 3, 3)), ["Conv Max"]),
    "two_and_pool": (lambda n, x, y: n.MaxPool(n.Max(n.conv(x, 8, 4, 3, 3), y), **POOL), ["Conv Max"]),
    "after_add": (lambda n, x, y: n.Max(n.Add(y, n.conv(x, 8, 4, 3, 3)), y), ["Max"]),
    "declined": (lambda n, x, y: n.Max(y, 0.1), []),
}


def model_of(name):
    net = Net()
    x = net.input([1, 4, 8, 8])
    return net.model(MODELS[name][0](net, x, net.conv(x, 8, 4, 3, 3)))


def compiled(name, config=CONFIG):
    narrow = config.activation_bits == 8
    return compile_model(model_of(name), FRAMES, config=config, allow_host=False, accept_loss=narrow)


def with_plug_ins(program):
    return [layer for layer in program._network.layers if added_primitives(layer)]


@pytest.mark.parametrize(("bits", "least_db"), [(16, 33), (8, 20)])
@pytest.mark.parametrize("name", MODELS)
def test_the_reference_follows_onnxruntime(name, bits, least_db):
    program, _ = through_file(compiled(name, dataclasses.replace(CONFIG, activation_bits=bits)))
    assert [" ".join(layer.ops) for layer in with_plug_ins(program)] == MODELS[name][1]
    (result,), (truth,) = (
        Runner(program, "reference").run(FRAMES).outputs.values(),
        float_outputs(model_of(name), FRAMES).values(),
    )
    assert snr_db(truth, result) >= least_db


@pytest.mark.long
def test_the_verilog_equals_the_reference():
    for name in ("fused", "max_pool", "average", "two_tensors", "after_add"):
        run_both(compiled(name), FRAMES[:2] * np.float32([1, 4])[:, None, None, None], accept_loss=True)


def test_a_pool_comes_first_only_if_the_primitive_says_that_it_may(monkeypatch):
    (layer,) = with_plug_ins(compiled("max_pool"))
    assert pools_early(layer)
    monkeypatch.delattr(Floor, "never_decreases")
    assert not pools_early(layer)


def test_nodes_go_to_the_host_without_the_primitive_or_with_constants_that_vary_over_space():
    def on_host(model, config):
        return [place.op for place in inspect_model(model, config=config) if place.on_host]

    net = Net()
    varying = net.model(net.Max(net.conv(net.input([1, 4, 8, 8]), 8, 4, 3, 3), np.arange(6.0)))
    assert on_host(model_of("two_tensors"), CONFIG) == []
    assert on_host(model_of("two_tensors"), DlaConfig()) == on_host(varying, CONFIG) == ["Max"]


def test_a_core_without_a_primitive_refuses_by_its_name():
    with pytest.raises(InputError, match="needs the primitive 'floor'"):
        compiled("fused").rescheduled(DlaConfig().with_primitives(Maximum))
    with pytest.raises(InputError, match="needs the primitive 'table'"):
        compiled("after_table").rescheduled(DlaConfig(primitives="+floor,-table"))
    assert compiled("declined").rescheduled(DlaConfig()).config == DlaConfig()


@pytest.mark.parametrize(
    ("given", "word"),
    [
        ({"floor": 0}, "'lift'"),
        ({"floor": 1 << 15, "lift": 0}, "floor=32768"),
        ({"floor": 0, "lift": [1, 2]}, "shape"),
    ],
)
def test_fields_that_do_not_fit_are_refused(given, word, monkeypatch):
    monkeypatch.setattr(Floor, "quantize", lambda *_: given)
    with pytest.raises(InputError, match=word):
        compiled("fused")


def test_the_host_takes_nodes_whose_numbers_outgrow_the_fields():
    net = Net()
    x = net.input([1, 4, 8, 8])
    model = net.model(net.Max(net.conv(x, 8, 4, 3, 3), net.Sub(net.conv(x, 8, 4, 3, 3), 100.0)))
    assert compile_model(model, FRAMES, config=CONFIG).host_ops == ["Max"]


def test_the_command_line_needs_the_file_again_to_run_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("two_tensors"), "model.onnx")
    np.save("x.npy", FRAMES)
    added = f"--set=primitives=+{EXAMPLE}:Maximum"
    run = (
        "dla",
        "run",
        "a.program",
        "--input",
        "x.npy",
        "--output",
        "y.npz",
        "--device",
        "reference",
        "--json",
    )
    assert kiwicha("dla", "inspect", "model.onnx", added, "--json").json["host_ops"] == []
    assert (
        kiwicha("dla", "compile", "model.onnx", "--calibration", "x.npy", "-o", "a.program", added).status
        == 0
    )
    monkeypatch.delitem(KNOWN, Maximum.name)
    kiwicha(*run).assert_refused("a.program", f"{Maximum.name!r} is not known", "--set primitives=")
    assert kiwicha(*run, added).json["host_ops"] == []
    kiwicha(*run, "--preset", "small").assert_refused(f"needs the primitive {Maximum.name!r}")


@pytest.mark.long
def test_the_workers_of_a_sweep_know_the_primitives(tmp_path):
    typed = DlaConfig.parse_settings([f"primitives=+floor,+{EXAMPLE}:Maximum"])
    settings = dataclasses.asdict(CONFIG) | typed
    (point,) = explore(
        model_of("two_tensors"), configs=[settings], calibration=FRAMES, jobs=1, cache=tmp_path
    )
    assert (point.status, point.cycles) == ("fits", compiled("two_tensors").estimated_cycles), point.note


@pytest.mark.long
@pytest.mark.parametrize(
    "command", [[EXAMPLE], ["-m", "pytest", "-q", EXAMPLE.with_name("test_maxout.py")]], ids=["run", "bench"]
)
def test_the_example(command, tmp_path):
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

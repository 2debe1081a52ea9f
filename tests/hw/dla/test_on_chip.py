"""What stays on chip: results between layers, gates, and weights between frames."""

import numpy as np
import pytest

from bench.models.builder import Net
from bench.models.compare import run_both
from kiwicha.hw.dla import DlaConfig, DlaCore, isa
from kiwicha.sw.device import Registers, memory_traffic, open_device
from kiwicha.sw.dla import Runner, compile_model
from kiwicha.sw.dla.network import Layer
from kiwicha.sw.dla.schedule.assembler import Assembler, Constants
from tests.hw.dla.random_chains import random_chain
from tests.hw.dla.random_layers import CONFIGS

SMALL, PAIRED = CONFIGS["small"], CONFIGS["paired"]
SAME = {"pads": [1] * 4}


def compiled(shape, build, config=SMALL, seed=0):
    net, frames = Net(seed=seed), np.random.default_rng(0).normal(size=(2, *shape))
    return compile_model(net.model(build(net, net.input([1, *shape]))), frames, config=config), frames


def measured(program, frame, **memory):
    """The result of one frame after reset, and its traffic."""
    with open_device(DlaCore, program.config, memory_bytes=program.memory_bytes, **memory) as device:
        result = Runner(program, device).run(frame)
        traffic = memory_traffic(device)
    for name, values in Runner(program, "reference").run(frame).outputs.items():
        assert np.array_equal(result.outputs[name], values)
    return result, traffic


def bottleneck(net, x):
    wide = net.Relu(net.conv(x, 48, 8, 1, 1))
    return net.conv(net.Relu(net.conv(wide, 48, 1, 3, 3, group=48, **SAME)), 8, 48, 1, 1)


@pytest.mark.parametrize("size", [12, 48], ids=["whole", "in bands"])
def test_only_a_chains_last_results_go_to_memory(size):
    program, frames = compiled((8, size, size), bottleneck)
    result, traffic = measured(program, frames[:1], memory="dram")
    assert traffic.bytes_written == 2 * 8 * size * size
    assert program.estimated_cycles == pytest.approx(result.cycles, rel=0.05)
    # Layers that take turns are still told apart.
    assert [layer.cycles["computing"] for layer in result.layers[::2]] == [6 * size * size, 3 * size * size]
    assert sum(sum(layer.cycles.values()) for layer in result.layers) == result.cycles


@pytest.mark.parametrize(("size", "stores"), [(8, 1), (32, 2)])
def test_a_small_skip_stays_on_chip(size, stores):
    def build(net, x):
        skip = net.Relu(net.conv(x, 8, 8, 1, 1))
        return net.Add(net.conv(net.Relu(net.conv(skip, 8, 8, 3, 3, **SAME)), 8, 8, 3, 3, **SAME), skip)

    program, frames = compiled((8, size, size), build)
    assert measured(program, frames[:1])[1].bytes_written == stores * 2 * 8 * size * size


def test_only_the_segments_that_a_layer_reaches_are_loaded_and_they_stay():
    job, constants, loaded = Assembler(isa.Isa(SMALL)), Constants(SMALL.word_bytes), []
    rising, falling = np.arange(513), -np.arange(513)
    for table, low, high in (rising, 0, 1279), (falling, -1280, -1), (rising, 128, 1535), (falling, 0, 127):
        job.need_table(Layer("", (), 0, None, None, {}, {"low": low, "high": high}, table), constants)
        job.compute({}, None, 1, 1, 0)
        loaded.append([(load.address, load.words, load.after_computes) for load in job.computes[-1].needs])
    first = (256, 10, 0)
    assert loaded == [[first], [(246, 10, 0)], [first, (266, 2, 0)], [(256, 1, 1)]]


@pytest.mark.parametrize(("kernel", "stride", "least"), [(3, 1, 28), (3, 2, 10), (5, 1, 24), (7, 1, 24)])
def test_a_depthwise_layer_makes_many_products_a_cycle(kernel, stride, least):
    def build(net, x):
        options = {"group": 32, "pads": [kernel // 2] * 4, "strides": [stride] * 2}
        return net.conv(
            net.Relu(net.conv(net.Relu(net.conv(x, 32, 8, 1, 1)), 32, 1, kernel, kernel, **options)),
            8,
            32,
            1,
            1,
        )

    program, frames = compiled((8, 24, 24), build)
    layer = run_both(program, frames[:1]).layers[1]
    assert layer.macs / sum(layer.cycles.values()) >= least


def test_a_gate_is_read_once():
    def build(net, x):
        h = net.Relu(net.conv(x, 32, 8, 1, 1))
        return net.conv(
            net.Mul(h, net.Sigmoid(net.conv(net.GlobalAveragePool(h), 32, 32, 1, 1))), 8, 32, 1, 1
        )

    program, frames = compiled((8, 16, 16), build)
    assert measured(program, frames[:1])[1].bytes_written == 2 * (8 * 16 * 16 + 32)


def test_no_burst_is_longer_than_the_cap():
    program, frames = compiled((8, 12, 12), bottleneck, PAIRED)
    traffic = measured(program, frames[:1], memory="dram")[1]
    assert max(traffic.read_bursts) == max(traffic.write_bursts) == PAIRED.max_burst


class Core:
    """One core with two programs of the same shape in its memory."""

    def __init__(self):
        def build(net, x):
            return net.MatMul(net.Relu(net.MatMul(x, net.weights(64, 64))), net.weights(64, 8))

        self.programs = [compiled((64,), build, seed=seed)[0] for seed in (1, 2)]
        self.frame = np.random.default_rng(0).normal(size=(1, 64))
        self.device = open_device(DlaCore, SMALL, memory_bytes=1 << 16, memory="dram")
        self.registers = Registers(self.device, DlaCore.register_table(SMALL))
        self.runners = [self.load(0), self.load(1)]

    def load(self, number):
        return Runner(self.programs[number], self.device, base=number << 15)

    def loads_weights(self, number):
        before = memory_traffic(self.device)
        (result,) = self.runners[number].run(self.frame).outputs.values()
        assert np.array_equal(
            result, *Runner(self.programs[number], "reference").run(self.frame).outputs.values()
        )
        return (memory_traffic(self.device) - before).bytes_read > 64 * 64


@pytest.fixture
def core():
    made = Core()
    with made.device:
        yield made


def test_weights_stay_until_another_program_runs(core):
    assert [core.loads_weights(number) for number in (0, 0, 0, 1, 1, 0)] == [
        True,
        False,
        False,
        True,
        False,
        True,
    ]


def test_weights_load_again_without_reuse_weights(core):
    core.loads_weights(0)
    core.registers["reuse_weights"] = 0
    assert core.loads_weights(0)


def test_weights_load_again_after_a_fault(core):
    core.loads_weights(0)
    core.registers["size"] = 512
    core.registers.start()
    core.device.wait(10_000)
    assert core.registers.take_errors() == ("out_of_bounds",)
    assert core.loads_weights(0)


def test_loading_a_program_again_replaces_damaged_weights(core):
    image = core.programs[0]._image.data
    core.device.write_memory(len(image) // 2, bytes(512))
    with pytest.raises(AssertionError):
        core.loads_weights(0)
    core.runners[0] = core.load(0)
    assert core.loads_weights(0)


def test_the_fingerprint_covers_the_layouts(monkeypatch):
    before = isa.fingerprint(DlaConfig())
    monkeypatch.setattr(isa, "LAYER_BITS", isa.LAYER_BITS + 1)
    assert isa.fingerprint.__wrapped__(DlaConfig()) != before


def test_the_random_chains_reach_every_new_path(monkeypatch):
    seen, compute = set(), Assembler.compute

    def note(job, fields, *rest):
        walk, route = fields["walk"], fields["route"]
        tests = {name: route[name] for name in ("gate", "array_pools")} | {"again": fields["layer"]["again"]}
        tests |= {name: walk[name] for name in ("skip_x", "skip_y")} | {"diagonal": walk["step"]["group"]}
        tests["wrap"] = walk["wrap_row"] < walk["limit"]["y"]
        tests["both ways"] = route["to_buffer"] and route["to_memory"]
        tests["split strip"] = fields["layer"]["depthwise"] and route["resume"]
        seen.update((name, bool(test)) for name, test in tests.items())
        compute(job, fields, *rest)

    monkeypatch.setattr(Assembler, "compute", note)
    for seed in range(30):
        random_chain.__wrapped__(seed, PAIRED)
    assert [name for name, _ in seen if (name, True) not in seen] == []

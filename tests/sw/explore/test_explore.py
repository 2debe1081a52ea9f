"""The sweep, its cache and its workers."""

import csv
import os

import numpy as np
import onnx
import pytest
from distributed import LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bench.models.builder import Net
from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig, PEArray
from kiwicha.sw.dla import Runner, compile_model
from kiwicha.sw.explore import Point, default_configs, explore, points, sweep
from kiwicha.sw.explore.space import array_dsps
from kiwicha.sw.explore.workers import open_workers
from kiwicha.sw.flow import SynthesisReport, estimate_resources, find_part
from tests.hw.dla.random_layers import CONFIGS
from tests.support import kiwicha
from tests.sw.dla.helpers import tiny_classifier

MODEL, FRAMES = tiny_classifier()
NARROW = vars(CONFIGS["narrow"])
TWO = [NARROW | {"vector_size": 2, "pes": 2}, NARROW]


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    """Two points, and the cache that holds them."""
    cache = tmp_path_factory.mktemp("cache")
    return explore(MODEL, configs=TWO, calibration=FRAMES, jobs=1, cache=cache), cache


class Here:
    """Workers that run in this process, where a test can change what they call."""

    def __init__(self, monkeypatch, **functions):
        self.calls, self.functions = [], functions
        monkeypatch.setattr(sweep, "open_workers", lambda *_: self)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def run(self, function, calls):
        for at, arguments in enumerate(calls):
            self.calls.append(function.__name__)
            try:
                outcome = self.functions.get(function.__name__, function)(*arguments)
            except Exception as error:
                outcome = error
            yield at, outcome


def by_size(program, config, *_):
    resources = {"luts": 0, "ffs": 0, "dsps": config.multipliers, "brams": 0}
    return {"cycles": 1000 // config.pes, "memory_bytes": 1, "resources": resources}


def test_estimates_match_the_verilog(known):
    (small, large), _ = known
    with Runner(compile_model(MODEL, FRAMES, config=CONFIGS["narrow"])) as runner:
        assert large.cycles == pytest.approx(runner.run(FRAMES[:1]).cycles, rel=0.15)
    # The array's multipliers, three for each lane, and two for addresses.
    assert (small.resources.dsps, large.resources.dsps) == (4 + 6 + 2, 32 + 6 + 2)
    assert small.cycles > large.cycles and small.share < large.share
    assert small.pareto and large.pareto


def test_a_giant_input_is_refused_before_it_takes_memory(tmp_path):
    net = Net()
    with pytest.raises(InputError, match="above the limit"):
        explore(net.model(net.Relu(net.input([1, 3, 10**6, 10**6]))), cache=tmp_path)


def test_a_cluster_gives_the_same(known, tmp_path):
    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        assert explore(MODEL, configs=TWO, calibration=FRAMES, scheduler=address, cache=tmp_path) == known[0]
        with open_workers(None, address) as workers:
            outcomes = dict(workers.run(points.estimate, [(None, None, "ecp5", "other sources", {})]))
    assert "another version of Kiwicha" in str(outcomes[0])


def test_a_process_that_raises_or_dies_fails_alone():
    def work(number):
        return os._exit(1) if number == 1 else 6 // (number - 2)

    with open_workers(2, None) as workers:
        outcomes = dict(workers.run(work, [(number,) for number in range(5)]))
    assert [outcomes[at] for at in (0, 3, 4)] == [-3, 6, 3]
    assert "terminated" in str(outcomes[1])
    assert isinstance(outcomes[2], ZeroDivisionError)


def test_a_stopped_sweep_resumes_and_a_failed_point_is_tried_again(tmp_path, monkeypatch):
    troubles = {4: MemoryError("no room"), 16: KeyboardInterrupt()}

    def troubled(program, config, *rest):
        if config.pes in troubles:
            raise troubles[config.pes]
        return by_size(program, config, *rest)

    def run(model=MODEL):
        here.calls.clear()
        configs = [NARROW | {"pes": pes, "xbar_words": 64} for pes in (2, 4, 8, 16)]
        return [point.status for point in explore(model, configs=configs, cache=tmp_path)], len(here.calls)

    here = Here(monkeypatch, estimate=troubled)
    with pytest.raises(KeyboardInterrupt):
        run()
    del troubles[16]
    assert run() == (["fits", "failed", "fits", "fits"], 2)
    del troubles[4]
    assert run() == (["fits"] * 4, 1)
    assert run() == (["fits"] * 4, 0)

    first, second, *_ = tmp_path.iterdir()
    first.write_text(first.read_text()[:-9])
    second.write_text(second.read_text().replace('"cycles": ', '"cycles": 1'))
    assert run() == (["fits"] * 4, 2)
    other = onnx.ModelProto.FromString(MODEL.SerializeToString())
    other.graph.node[1].op_type = "Tanh"
    assert run(other)[1] == 4


def test_only_the_quickest_of_the_front_are_routed(tmp_path, monkeypatch):
    def route(config, *_):
        if config.pes == 16:
            raise OSError("nextpnr failed")
        return {"refusal": "too many LUTs"} if config.pes == 32 else vars(SynthesisReport(100.0, 1, 2, 3, 4))

    here = Here(monkeypatch, estimate=by_size, route=route)
    configs = [NARROW | {"pes": pes, "xbar_words": 256, "filter_kib": 4} for pes in (4, 8, 16, 32)]
    slow, routed, failed, refused = explore(MODEL, configs=configs, route=3, cache=tmp_path)
    assert here.calls.count("route") == 3
    assert (slow.routed, routed.frames_per_second) == (None, 100e6 / 125)
    assert (failed.status, failed.note) == ("fits", "routing failed: OSError: nextpnr failed")
    assert (refused.status, refused.pareto, refused.note) == ("too large", False, "too many LUTs")


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5), st.sampled_from(["fits", "too large"]))))
def test_the_front_is_what_nothing_dominates(costs):
    found = sweep._with_front([Point({}, status, cycles=a, share=b) for a, b, status in costs])
    fitting = [(a, b) for a, b, status in costs if status == "fits"]
    for point, (a, b, status) in zip(found, costs, strict=True):
        beaten = any(x <= a and y <= b and (x, y) != (a, b) for x, y in fitting)
        assert point.pareto == (status == "fits" and not beaten)


@pytest.mark.parametrize("name", ["LFE5U-25F", "LFE5UM5G-85F-8", "XCZU9EG", "5CSEBA6"])
def test_the_default_grid_is_valid_and_reaches_the_parts_size(name):
    part = find_part(name)
    configs = [DlaConfig(**settings) for settings in default_configs(part)]
    assert 4 <= len(configs) <= 48
    plain, doubled = (
        max(each.multipliers for each in configs if each.winograd is on) for on in (False, True)
    )
    assert part.capacity.dsps / 2 < plain <= part.capacity.dsps
    assert doubled == 2 * plain
    for fixed in {"winograd": False}, {"pack_products": True, "activation_bits": 8}:
        assert not any(DlaConfig(**settings).winograd for settings in default_configs(part, fixed))


@pytest.mark.parametrize("changes", [{}, {"winograd": True}, {"pack_products": True, "activation_bits": 8}])
def test_the_arrays_dsp_blocks_are_those_of_its_netlist(changes):
    array = PEArray(vector_size=4, pes=4, **changes)
    counted = estimate_resources(array, "ultrascale+").dsps
    assert array_dsps(DlaConfig(vector_size=4, pes=4, **changes)) == counted


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(MODEL, "model.onnx")
    np.save("frames.npy", FRAMES)
    return lambda *options: kiwicha("explore", "model.onnx", "--calibration", "frames.npy", *options)


def test_the_default_names_spare_the_users_files(command, tmp_path):
    for name in "explore.csv", "explore-2.png":
        (tmp_path / name).write_text("the user's")
    for _ in range(2):
        figures = command("--sweep", "pes=64", "--json").json
        assert (figures["csv"], figures["plot"]) == ("explore-2.csv", "explore-2-2.png")
    assert {(tmp_path / name).read_text() for name in ("explore.csv", "explore-2.png")} == {"the user's"}


def test_the_command_writes_a_csv_and_a_plot(command, known):
    fixed = [f"--set={key}={value}" for key, value in NARROW.items() if key not in ("pes", "filter_kib")]
    sweeps = "--sweep", "pes=3,8,64", "--sweep", "filter_kib=1"
    options = *fixed[:-2], "--set=xbar_words=32", *sweeps, "--cache", known[1], "-o", "out/sizes.csv"
    outcome = command(*options, "--json")
    assert "0 points; 1 more are in the cache" in outcome.stderr
    assert [outcome.json[key] for key in ("points", "fits", "invalid", "failed")] == [3, 1, 2, 0]
    with open("out/sizes.csv", newline="") as file:
        invalid, fits, _ = csv.DictReader(file)
    assert "pes must be one of" in invalid["note"]
    assert (fits["pareto"], int(fits["estimated_cycles"])) == ("True", known[0][1].cycles)
    assert Image.open("out/sizes.png").size[0] > 500

    table = command(*options, "--part", "LFE5U-25F", "--plot", "none.svg")
    assert table.status == 0
    assert "its array alone needs 32 DSP blocks, where the LFE5U-25F-6 has 28" in open("out/sizes.csv").read()  # noqa: SIM115


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--part", "XC7A35T"], "no part 'XC7A35T'"),
        (["--part", "XCZU9EG", "--route", "1"], "cannot route"),
        (["--sweep", "pes"], "KEY=VALUE,VALUE"),
        (["--sweep", "pes=2,many"], "whole number"),
        (["--sweep", "colour=1"], "no setting 'colour'"),
        (["--sweep", "pes=2", "--set", "pes=4"], "each key once"),
        (["--sweep", "pes=3"], "no configuration of the sweep is valid"),
        (["--jobs", "0"], "1 or more"),
        (["--scheduler", "nonsense://"], "cannot reach a Dask scheduler"),
        (["--plot", "a.txt"], "end its name in .png"),
        (["-o", "frames.npy"], "also an input"),
        (["-o", "a.png"], "names of their own"),
    ],
)
def test_refusals_write_nothing(command, options, words, tmp_path):
    command(*options).assert_refused(words)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["frames.npy", "model.onnx"]

"""`kiwicha actor`, and `kiwicha verilog` for both cores."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from kiwicha.hw.actor import ActorConfig
from kiwicha.sw.actor import StoredPolicy
from tests.support import kiwicha, shared
from tests.sw.actor.policies import model, rms

STATES = np.random.default_rng(0).normal(size=(20, 3))
WEIGHTS = np.array([[1.0, -0.5], [0.25, 0.0], [-0.75, 0.5]])


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model("(float[1, 3] x) => (float y) { y = Gemm(x, W) }", W=WEIGHTS), "policy.onnx")
    np.save("x.npy", STATES)
    return lambda *more, policy="policy.onnx": kiwicha(
        "actor", "run", policy, "--input", "x.npy", "--output", "a.npy", *more
    )


def test_the_rtl_and_the_reference_give_the_same_file(run):
    outcome = run("--json")
    assert (outcome.json["cycles"], outcome.json["multipliers"]) == (ActorConfig().latency((3, 2)), 140)
    assert "calibrated on x.npy" in outcome.stderr
    actions = np.load("a.npy")
    np.testing.assert_allclose(actions, STATES @ WEIGHTS, atol=0.02)

    outcome = run("--json", "--device", "reference", "--calibration", "x.npy")
    assert "cycles" not in outcome.json
    assert not outcome.stderr
    np.testing.assert_array_equal(np.load("a.npy"), actions)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["-1e-1", "1"], np.clip(STATES @ WEIGHTS, -0.1, 1)),
        (["-1,0", "0,inf"], np.clip(STATES @ WEIGHTS, [-1, 0], [0, np.inf])),
        (["0", "10", "--squashed"], 5 + 5 * np.clip(STATES @ WEIGHTS, -1, 1)),
    ],
)
def test_action_ranges(run, options, expected):
    assert run("--device", "reference", "--set", "weight_bits=16", "--action-range", *options).status == 0
    np.testing.assert_allclose(np.load("a.npy"), expected, atol=2e-3)


@pytest.mark.parametrize(
    "states",
    [STATES[0], STATES.astype(">f4"), np.asfortranarray(STATES), STATES[:, None], STATES.astype(np.int8)],
)
def test_states_work_however_they_were_saved(run, states):
    np.save("x.npy", states)
    assert run("--device", "reference").status == 0
    np.testing.assert_allclose(np.load("a.npy"), states.reshape(-1, 3) @ WEIGHTS, atol=0.03)


def test_states_that_saturate_go_to_the_host_unless_the_loss_is_accepted(run):
    np.save("c.npy", STATES / 100)
    outcome = run("--json", "--calibration", "c.npy")
    assert (outcome.json["saturations"], outcome.json["host_frames"]) == (20, list(range(20)))
    assert "20 of 20 states saturated" in outcome.stderr
    np.testing.assert_allclose(np.load("a.npy"), STATES @ WEIGHTS, atol=1e-6)

    outcome = run("--json", "--calibration", "c.npy", "--accept-loss")
    assert outcome.json["host_frames"] == []
    assert outcome.json["rms_error"] == pytest.approx(rms(np.load("a.npy"), STATES @ WEIGHTS))
    assert outcome.json["rms_error"] > 0.5
    assert "accuracy" in outcome.stderr


@pytest.mark.long
def test_a_larger_policy_gets_a_core_sized_for_it(run):
    folder = shared("policies/ddpg-pendulum")
    samples = np.load(folder / "samples.npz")
    np.save("x.npy", samples["x"][:30])
    outcome = run("--json", "--action-range", -2, 2, "--squashed", policy=folder / "policy.onnx")
    assert outcome.json["cycles"] == ActorConfig(max_width=448).latency((3, 400, 300, 1))
    assert "warning: the policy 3-400-300-1 is larger than the preset" in outcome.stderr
    assert rms(np.load("a.npy"), samples["action"][:30]) < 0.04 * 4


@pytest.mark.parametrize(
    ("states", "options", "words"),
    [
        (np.zeros((5, 4)), [], "a state in x.npy has 4 values, and the policy takes 3"),
        (np.array([[0, 0, 0], [0, 0, np.nan]]), [], "NaN in x.npy at [1, 2]"),
        (np.zeros((0, 3)), [], "x.npy holds no state"),
        (np.array(["a", "b", "c"]), [], "real numbers"),
        (STATES, ["--squashed"], "--action-range"),
        (STATES, ["--action-range", "2", "-2"], "low end first"),
        (STATES, ["--action-range", "nan", "2"], "NaN in the action range"),
        (STATES, ["--action-range", "0,0,0", "1"], "has 3 values"),
        (STATES, ["--set", "weight_bits=12"], "weight_bits"),
        (STATES, ["--calibration", "missing.npy"], "missing.npy"),
    ],
)
def test_refusals_leave_the_output_alone(run, tmp_path, states, options, words):
    np.save("x.npy", states)
    (tmp_path / "a.npy").write_text("kept")
    run(*options).assert_refused(words)
    assert (tmp_path / "a.npy").read_text() == "kept"


def test_a_network_that_is_no_policy_is_refused(run, tmp_path):
    run(policy=shared("models/mnist/float.onnx")).assert_refused("float.onnx", "dense policy", "dla run")
    assert not (tmp_path / "a.npy").exists()


@pytest.mark.parametrize(
    ("core", "port"), [("actor", "m_axis_action_tdata"), ("feedback", "s_axis_samples_tuser")]
)
def test_verilog(tmp_path, core, port):
    assert (
        kiwicha("verilog", core, "-o", tmp_path, "--set", "multipliers=4", "--set", "max_width=4").status == 0
    )
    text = (tmp_path / f"kiwicha_{core}.v").read_text()
    assert f"module kiwicha_{core}(" in text
    assert port in text


TRAIN = ("actor", "train", "Pendulum-v1", "-o", "swing.policy", "--device", "reference", "--steps", 200)


def test_a_trained_policy_runs_with_its_own_calibration(run):
    figures = kiwicha(*TRAIN, "--ddpg", "warm_up=150", "--json").json
    assert (figures["steps"], figures["plot"]) == (200, "swing.png")
    assert not os.path.exists("swing.policy.checkpoint")
    outcome = run("--json", policy="swing.policy")
    assert outcome.json["sizes"] == [3, 64, 64, 64, 64, 1]
    assert "no --calibration" not in outcome.stderr
    np.testing.assert_allclose(np.load("a.npy"), StoredPolicy.load("swing.policy").policy(STATES), atol=0.1)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (("actor", "train", "Nothing-v0", "-o", "swing.policy"), "Nothing"),
        ((*TRAIN, "--ddpg", "rate=1"), "no setting 'rate'"),
        ((*TRAIN, "--checkpoint", "x.npy"), "x.npy as a checkpoint"),
        (("actor", "serve", "policy.onnx"), "policy.onnx as a policy"),
        (("actor", "serve", "--port", 70_000), "port"),
    ],
)
def test_training_and_serving_refuse_bad_input(run, command, words):
    kiwicha(*command).assert_refused(words)
    assert sorted(os.listdir()) == ["policy.onnx", "x.npy"]


def test_the_server_learns_from_connect_and_saves_when_it_is_terminated(run):
    command = [Path(sys.executable).with_name("kiwicha"), "actor", "serve", "--port", "0", "--json"]
    command += ["--device", "reference", "-o", "served.policy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            *_, port = server.stderr.readline().split()
            played = kiwicha("actor", "connect", "Pendulum-v1", "--port", port, "--episodes", 2, "--json")
        finally:
            server.terminate()
        assert json.loads(server.communicate()[0]) == {"episodes": 2, "steps": 400}
    assert len(played.json["returns"]) == 2
    assert StoredPolicy.load("served.policy").policy.sizes[0] == 3

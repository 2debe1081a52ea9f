"""The same commands on `--device serial:PORT`, with a simulated board behind a pseudo-terminal."""

import dataclasses
import itertools
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import serial

from kiwicha.hw.actor import ActorConfig, ActorCore, FeedbackConfig, FeedbackCore
from kiwicha.hw.boards import BOARDS
from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.hw.lj import EngineConfig, EngineCore, PairConfig, PairCore
from kiwicha.sw.device import link, open_device
from kiwicha.sw.feedback import FeedbackDriver, FeedbackReference
from kiwicha.sw.flow.ecp5.bitstream import default_memory_bytes
from kiwicha.sw.simulated import simulate_board
from tests.hw.actor.test_feedback import SETTINGS, beam, follow, policy_for
from tests.support import kiwicha, shared


def board_with(core, kind):
    config = kind.preset("board")
    return simulate_board(core, config, memory_bytes=default_memory_bytes(core(config), BOARDS["ecpix5"]))


@pytest.fixture(scope="module")
def actor_board():
    with board_with(ActorCore, ActorConfig) as board:
        yield board


@pytest.fixture
def bad_cable(monkeypatch):
    """Loses a byte of the 5th request, and changes one of the 9th and one in the midst of the replies."""
    writes, received, damage = itertools.count(1), [0], []
    write, read = serial.Serial.write, serial.Serial.read

    def lossy_write(port, data):
        if (number := next(writes)) in (5, 9):
            damage.append(number)
            data = data[:6] + (bytes([data[6] ^ 1]) if number == 9 else b"") + data[7:]
        return write(port, data)

    def lossy_read(port, size):
        data, at = read(port, size), 500 - received[0]
        received[0] += len(data)
        if 0 <= at < len(data):
            damage.append("reply")
            return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        return data

    monkeypatch.setattr(serial.Serial, "write", lossy_write)
    monkeypatch.setattr(serial.Serial, "read", lossy_read)
    yield
    assert len(damage) == 3


def test_resnet_8(tmp_path, monkeypatch, bad_cable):
    monkeypatch.chdir(tmp_path)
    frames = np.load(shared("models/resnet8/samples.npz"))["x"]
    np.save("c.npy", frames[:8])
    np.save("x.npy", frames[:1])
    command = [
        "dla",
        "run",
        shared("models/resnet8/float.onnx"),
        "--calibration",
        "c.npy",
        "--input",
        "x.npy",
    ]
    with board_with(DlaCore, DlaConfig) as board:
        figures = kiwicha(*command, "-o", "board.npz", "--device", f"serial:{board.port}", "--json").json
        other = kiwicha(*command, "-o", "no.npz", "--device", f"serial:{board.port}", "--set", "pes=8")
    other.assert_refused("with pes=4, and this needs pes=8")
    assert figures["multipliers"] == 32
    assert 0.9 < figures["utilization"] < 1
    assert kiwicha(*command, "-o", "numpy.npz", "--device", "reference", "--preset", "board").status == 0
    assert (tmp_path / "board.npz").read_bytes() == (tmp_path / "numpy.npz").read_bytes()
    assert not (tmp_path / "no.npz").exists()


def test_a_policy(tmp_path, actor_board, bad_cable):
    folder = shared("policies/ppo-lunarlander")
    np.save(tmp_path / "x.npy", np.load(folder / "samples.npz")["x"][:200])
    command = ["actor", "run", folder / "policy.onnx", "--input", tmp_path / "x.npy", "--json", "--output"]
    figures = kiwicha(*command, tmp_path / "board.npy", "--device", f"serial:{actor_board.port}").json
    assert kiwicha(*command, tmp_path / "numpy.npy", "--device", "reference", "--preset", "board").status == 0
    assert np.array_equal(np.load(tmp_path / "board.npy"), np.load(tmp_path / "numpy.npy"))
    assert figures["cycles"] > ActorConfig.preset("board").latency(figures["sizes"]) - 1


def test_the_feedback_loop_with_the_papers_network():
    config = FeedbackConfig.preset("board")
    # The board's clock runs on while the host prepares samples.
    settings = dataclasses.replace(SETTINGS, timeout=2**32 - 1)
    with board_with(FeedbackCore, FeedbackConfig) as board:
        with open_device(FeedbackCore, config, f"serial:{board.port}") as device:
            driver, policy = FeedbackDriver(device, config, settings), policy_for(settings, config)
            driver.load(policy)
            driver.start()
            reference = FeedbackReference(config, settings, policy)
            assert follow(driver, reference, beam(72)) != 0
            assert driver.transitions() == reference.transitions
    assert len(reference.transitions) == 72 - config.window


@pytest.mark.parametrize(
    ("name", "core", "kind"), [("pair", PairCore, PairConfig), ("engine", EngineCore, EngineConfig)]
)
def test_a_nist_configuration(name, core, kind, tmp_path, bad_cable):
    command = ["lj", "forces", shared("atoms/nist2.xyz"), "--cutoff", 3, "--core", name, "--json", "--output"]
    with board_with(core, kind) as board:
        figures = kiwicha(*command, tmp_path / "board.npy", "--device", f"serial:{board.port}").json
    assert (figures["pairs"], figures["energy"]) == (5038, pytest.approx(-690.0, abs=0.05))
    assert kiwicha(*command, tmp_path / "numpy.npy", "--device", "reference", "--preset", "board").status == 0
    assert np.array_equal(np.load(tmp_path / "board.npy"), np.load(tmp_path / "numpy.npy"))


def test_simulate_serves_until_it_is_interrupted():
    program = "import signal as s; s.signal(s.SIGINT, s.default_int_handler)\n"
    program += "import sys; from kiwicha.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "board", "simulate", "actor", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            facts = kiwicha("board", "info", json.loads(server.stdout.readline())["device"], "--json").json
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 130
    assert (facts["core"], facts["config"]["multipliers"], facts["memory_bytes"]) == ("actor", 32, 0)
    assert facts["streams"] == {"s_axis_state": 128, "m_axis_action": 16}


def test_refusals(tmp_path, actor_board):
    atoms = tmp_path / "dimer.xyz"
    atoms.write_text("2\n\nAr 0 0 0\nAr 1.5 0 0\n")

    def forces(*options):
        return kiwicha("lj", "forces", atoms, "--cutoff", 3, "--core", "pair", *options)

    device = "--device", f"serial:{actor_board.port}"
    forces(*device).assert_refused("holds actor; load it with lj-pair")
    forces(*device, "--stall", 0.5).assert_refused("--stall is for simulation")
    forces(*device, "--baud", 0).assert_refused("baud must be")
    forces("--baud", 9600).assert_refused("--baud is for a board")
    forces("--device", "serial:").assert_refused("serial:PORT")
    forces("--device", f"serial:{tmp_path}/absent").assert_refused("absent: No such file")
    forces("--device", f"serial:{atoms}").assert_refused("cannot open the serial port")
    with open_device(ActorCore, ActorConfig.preset("board"), device[1]):
        forces(*device).assert_refused("another program has it")
    assert atoms.read_text().startswith("2\n")


def test_a_silent_port_times_out(monkeypatch):
    monkeypatch.setattr(link, "PATIENCE", 0.1)
    near, far = os.openpty()
    outcome = kiwicha("board", "info", os.ttyname(far))
    os.close(near)
    os.close(far)
    assert outcome.status == 1
    assert "did not answer in 0.1 seconds" in outcome.stderr

"""The commands on `--device udp:HOST`, with the simulated SoC on a port of the loopback interface."""

import json
import re
import signal
import socket
import stat
import subprocess
import sys

import numpy as np
import onnx
import pytest

from kiwicha.hw.actor import ActorConfig, ActorCore, FeedbackConfig, FeedbackCore
from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.hw.lj import EngineConfig, EngineCore, MdConfig, MdCore, PairConfig, PairCore
from kiwicha.sim.soc import SocWire
from kiwicha.sw.device import UdpDevice, link, open_device
from kiwicha.sw.device.keys import key_file
from kiwicha.sw.device.registers import build_options
from kiwicha.sw.dla import Runner, write_c_library
from kiwicha.sw.simulated import simulate_soc, soc_network
from tests.support import ROOT, kiwicha
from tests.sw.device.wires import BadWire
from tests.sw.dla.helpers import tiny_classifier
from tests.sw.dla.test_stream import FRAMES, compiled, expected, only

DRAM_BYTES = 32 << 20
FEW_PAIRS = {"pipelines": 1, "filters": 4, "capacity": 256}
SMALL_CASES = {
    DlaCore: DlaConfig.preset("board"),
    ActorCore: ActorConfig.preset("board"),
    FeedbackCore: FeedbackConfig(multipliers=64),
    PairCore: PairConfig.preset("board"),
    EngineCore: EngineConfig(**FEW_PAIRS),
    MdCore: MdConfig(**FEW_PAIRS, cells=64),
}


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a busy machine fails no test."""
    monkeypatch.setattr(link, "PATIENCE", 60)


def board_of(core):
    has_memory = core not in (ActorCore, FeedbackCore)
    return simulate_soc(core, SMALL_CASES[core], memory_bytes=DRAM_BYTES if has_memory else None)


def registers_of(device):
    return [device.read_register(each.offset) for each in DlaCore.register_table(SMALL_CASES[DlaCore])]


def options_of(core, device):
    return ["--device", device, *build_options(SMALL_CASES[core]).split(), "--json"]


@pytest.mark.long
@pytest.mark.parametrize("core", list(SMALL_CASES)[1:], ids=lambda core: core.name)
def test_each_core_passes_the_self_test(core):
    """That of `dla` is among the steps of the docs."""
    with board_of(core) as board:
        found = kiwicha("board", "test", core.name, "--memory-kib", 8, *options_of(core, board.device)).json
    assert found["memory_bytes_checked"] == (0 if core in (ActorCore, FeedbackCore) else 8192)
    assert found["values_compared"] >= 24


@pytest.mark.long
def test_the_self_test_fails_on_a_wrong_result_and_refuses_another_core(monkeypatch):
    receive = UdpDevice.receive
    monkeypatch.setattr(UdpDevice, "receive", lambda *arguments: receive(*arguments) ^ 64)
    with board_of(ActorCore) as board:
        outcome = kiwicha("board", "test", "actor", *options_of(ActorCore, board.device))
        other = kiwicha("board", "test", "lj-pair", "--device", board.device)
        larger = kiwicha("board", "test", "actor", "--device", board.device)
    assert outcome.status == 1 and "values wrong" in outcome.stderr
    other.assert_refused("holds actor; load it with lj-pair")
    larger.assert_refused("kiwicha synth actor --preset small --board BOARD --ip ADDRESS")


@pytest.mark.long
def test_the_steps_of_the_docs_give_the_references_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, frames = tiny_classifier()
    onnx.save(model, "model.onnx")
    np.save("frames.npy", frames[:2])
    # The page's address is left out here, so that only the simulated board can be reached.
    info, test, run = re.findall(
        r"^kiwicha (.*) udp:192\.0\.2\.2$", (ROOT / "docs/boards.md").read_text(), re.M
    )
    with board_of(DlaCore) as board:
        more = options_of(DlaCore, board.device)[1:]
        with open_device(DlaCore, SMALL_CASES[DlaCore], board.device) as device:
            fresh = registers_of(device)
        assert kiwicha(*info.split(), board.device, "--json").json["memory_bytes"] == DRAM_BYTES
        assert kiwicha(*test.split(), *more, "--memory-kib", 8).json["values_compared"] == 64
        assert kiwicha(*run.split(), *more).json["cycles"] > 0
        # The frame, the program and the log of its layers are gone when the board is next opened.
        with open_device(DlaCore, SMALL_CASES[DlaCore], board.device) as device:
            assert not any(device.read_memory(device.memory_base, 64 << 10))
            assert registers_of(device) == fresh
    found = (tmp_path / "results.npz").read_bytes()
    assert kiwicha(*run.split(), "reference", *more[1:]).status == 0
    assert found == (tmp_path / "results.npz").read_bytes()


@pytest.mark.long
def test_the_beam_with_a_board_in_its_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "beam", "evaluate", "--periods", 3
    with board_of(FeedbackCore) as board:
        found = kiwicha(*command, *options_of(FeedbackCore, board.device)).json
    expected = kiwicha(*command, *options_of(FeedbackCore, "reference")).json
    assert found.pop("cycles") > 0 and found["u_peak"] > 0
    assert found == expected


@pytest.mark.long
def test_simulate_serves_on_loopback_until_it_is_interrupted():
    program = "import signal as s; s.signal(s.SIGINT, s.default_int_handler)\n"
    program += "import sys; from kiwicha.cli.main import main; sys.exit(main())"
    words = ["board", "simulate", "actor", "--preset", "board", "--udp", "0", "--json"]
    with subprocess.Popen([sys.executable, "-c", program, *words], stdout=subprocess.PIPE) as server:
        try:
            device = json.loads(server.stdout.readline())["device"]
            assert device.startswith("udp:127.0.0.1:")
            facts = kiwicha("board", "info", device, "--json").json
            again = kiwicha(*words[:-2], device.rpartition(":")[2])
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 130
    assert (facts["core"], facts["clock_hz"], facts["memory_state"]) == ("actor", 90_000_000, "ready")
    again.assert_refused("cannot listen on UDP port")


@pytest.mark.long
def test_only_a_user_with_the_boards_key_opens_it(tmp_path, monkeypatch):
    def self_test(device):
        return kiwicha("board", "test", "actor", *options_of(ActorCore, device))

    with board_of(ActorCore) as board, board_of(ActorCore) as other:
        ours, others = (key_file(each.host, each.port) for each in (board, other))
        key = ours.read_text().strip()
        assert stat.S_IMODE(ours.stat().st_mode) == 0o600 and key not in others.read_text()
        with open_device(ActorCore, SMALL_CASES[ActorCore], f"udp:localhost:{board.port}") as owner:
            with monkeypatch.context() as stranger:
                stranger.setenv("XDG_CONFIG_HOME", str(tmp_path))
                theirs = key_file(board.host, board.port)
                self_test(board.device).assert_refused("no key", str(theirs))
                theirs.parent.mkdir(parents=True)
                theirs.write_text(others.read_text())
                self_test(board.device).assert_refused("another key", str(theirs))
                assert key not in kiwicha("board", "info", board.device, "--json").stdout
                assert owner.read_register(0)
                # As a colleague might save a copy.
                theirs.write_bytes(f"{key.upper()}\r\n".encode())
                assert self_test(board.device).status == 0
            with pytest.raises(OSError, match="taken by another program"):
                owner.read_register(0)
    assert not ours.exists() and not others.exists()


def test_a_silent_board_times_out(monkeypatch):
    monkeypatch.setattr(link, "PATIENCE", 0.1)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        outcome = kiwicha("board", "info", f"udp:127.0.0.1:{silent.getsockname()[1]}")
    assert outcome.status == 1 and "did not answer in 0.1 seconds" in outcome.stderr


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("board test actor", "name the board"),
        ("board simulate actor --udp 65536", "from 0 to 65535"),
        ("board simulate actor --udp 0 --board ulx3s", "has no Ethernet"),
        ("board simulate actor --udp 0 --memory-kib 4", "give --dram-mib"),
        ("board simulate actor --udp 0 --dram-mib 32", "has no memory port"),
        ("board simulate lj-pair --udp 0 --dram-mib 33", "not 33"),
        ("board simulate actor --dram-mib 32", "use it with --udp"),
        ("synth actor --ip 192.0.2.2", "use it with --board"),
        ("synth actor --board ulx3s --ip 192.0.2.2", "has no Ethernet"),
        ("synth actor --board ecpix5 --ip 192.0.2.2;", "is no IPv4 address"),
        ("synth actor --board ecpix5 --ip 224.0.0.1", "a board cannot have"),
        ("synth actor --board ecpix5 --ip 192.0.2.2 --baud 9600", "is for a serial bitstream"),
        ("synth actor --board ecpix5 --ip 192.0.2.2 --clock-mhz 30", "from 40 to 400"),
        ("synth actor --board ecpix5 --ip 192.0.2.2 --clock-mhz nan", "from 40 to 400"),
        ("synth actor --board ecpix5 --ip 192.0.2.2 --clock-mhz 101.37", "the PLL cannot make"),
    ],
)
def test_refusals(command, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kiwicha(*command.split()).assert_refused(words)
    assert not list(tmp_path.iterdir())


def test_a_missing_compiler_is_named_at_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = kiwicha("synth", "actor", "--board", "ecpix5", "--ip", "192.0.2.2")
    assert outcome.status == 1 and "apt install gcc-riscv64-unknown-elf" in outcome.stderr

    def cure():
        findings = kiwicha("doctor", "--json").json["findings"]
        return next(finding["cure"] for finding in findings if finding["name"] == "RISC-V gcc")

    assert "apt install gcc-riscv64-unknown-elf" in cure()
    (tmp_path / "riscv32-none-elf-gcc").touch(mode=0o755)
    assert cure() == ""


@pytest.mark.long
def test_many_frames_take_few_round_trips_and_are_right_on_a_bad_network():
    program = compiled(config=SMALL_CASES[DlaCore])[1]
    frames, network = (
        np.tile(FRAMES, (2, 1))[:128],
        soc_network(DlaCore, program.config, memory_bytes=DRAM_BYTES),
    )
    for share in 0, 0.04:
        wire = BadWire(SocWire(network, haste=200), seed=3, share=share)
        with UdpDevice("the SoC", wire=wire, key=network.model.key) as device:
            result = Runner(program, device, room=DRAM_BYTES).run(frames)
        assert np.array_equal(only(result.outputs), expected(program, frames))
        assert result.round_trips <= 32 and bool(device.retries) == bool(share)
    assert wire.did_every_harm()


@pytest.mark.long
def test_c_runs_frames_over_udp(tmp_path):
    program = compiled(config=SMALL_CASES[DlaCore])[1]
    program.save(tmp_path / "program")
    FRAMES.tofile(tmp_path / "frames")
    (tmp_path / "other").write_text("0" * 32)
    write_c_library(tmp_path, program.config, virtual_device=False)
    sources = ROOT / "examples/dla/classify.c", *tmp_path.glob("*.c")
    subprocess.run(["cc", "-I.", *sources, "-ldl", "-lm", "-o", "classify"], cwd=tmp_path, check=True)
    with board_of(DlaCore) as board:
        refused, done = (
            subprocess.run(
                ["./classify", board.device, "program", "frames", "scores", key],
                cwd=tmp_path,
                capture_output=True,
            )
            for key in ("other", key_file(board.host, board.port))
        )
    assert b"another key" in refused.stderr and done.returncode == 0
    assert np.array_equal(np.fromfile(tmp_path / "scores", np.float32), expected(program).ravel())

"""The controller over TCP, with clients that behave and clients that do not."""

import contextlib
import dataclasses
import json
import socket
import struct
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kiwicha.hw.config import InputError
from kiwicha.sw.actor import StoredPolicy
from kiwicha.sw.files import forget_secret, secret_path
from kiwicha.sw.learning import Controller, PolicyServer, mean_return, play_remote
from kiwicha.sw.learning.server import MAX_CLIENTS, MAX_STRANGERS
from kiwicha.sw.learning.tokens import secret_name
from tests.sw.actor.test_stored import POLICY, TINY, VALUES
from tests.sw.learning.environments import SMALL, Aim

TOKEN = "known to these tests"
HELLO = {
    "type": "hello",
    "protocol": 1,
    "token": TOKEN,
    "state_size": 2,
    "action_low": [-3],
    "action_high": [3],
}
RESET = {"type": "reset", "state": [1, -0.5]}
STEP = {"type": "step", "state": [0, 0], "reward": 1.5, "terminated": False, "truncated": False}


@contextlib.contextmanager
def serving(policy=None, **options):
    with PolicyServer(policy, **{"port": 0, "token": TOKEN, "device": "reference", **options}) as server:
        thread = threading.Thread(target=server.serve)
        thread.start()
        try:
            yield server
            assert thread.is_alive()
        finally:
            server.stop()
            thread.join()


def talk(server, *messages):
    """Send everything, then give the answers up to the end of the connection."""
    with socket.create_connection(server.address, 30) as link:
        for message in messages:
            link.sendall(message if isinstance(message, bytes) else json.dumps(message).encode() + b"\n")
        link.shutdown(socket.SHUT_WR)
        with link.makefile("rb") as lines:
            return [json.loads(line) for line in lines]


def assert_healthy(server):
    ready, first, second, end = talk(server, HELLO, RESET, STEP, STEP | {"truncated": True})
    assert (ready["type"], second["type"], end) == ("ready", "action", {"type": "end", "return": 3})
    assert abs(first["action"][0]) <= 3


@pytest.fixture(scope="module")
def server():
    with serving(settings=TINY) as running:
        assert_healthy(running)
        yield running


def test_a_stored_policy_is_served_from_the_verilog_on_loopback():
    with serving(StoredPolicy.load(POLICY), device="rtl") as server:
        assert server.address[0] == "127.0.0.1"
        ready, answer = talk(server, HELLO, RESET)
    assert ready == {"type": "ready", "protocol": 1, "learning": False}
    assert answer["action"] == pytest.approx([3 * np.tanh(1.5)], abs=0.01)


def test_it_learns_from_a_client_and_resumes(tmp_path):
    files = {"output": tmp_path / "policy", "checkpoint": tmp_path / "checkpoint", "settings": SMALL}
    with serving(**files) as server:
        returns = play_remote(Aim(), range(70), port=server.address[1])
        assert server.counts == {"episodes": 70, "steps": 700}
    assert np.mean(returns[:10]) < -10
    learnt = mean_return(Aim(), Controller(StoredPolicy.load(files["output"]), device="reference"), range(5))
    assert learnt > -1.5
    with serving(**files) as server:
        assert np.mean(play_remote(Aim(), range(5), port=server.address[1], learn=False)) == pytest.approx(
            learnt
        )


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([b"GET / HTTP/1.1\r\n\r\n"], "one line of JSON"),
        ([b"[" * 60_000 + b"\n"], "one line of JSON"),
        ([b"x" * 1_000_000], "longer than 65536"),
        ([RESET | {"token": TOKEN}], "expected hello"),
        ([HELLO, STEP], "expected reset"),
        ([HELLO | {"protocol": 2}], "speaks"),
        ([HELLO | {"state_size": 3}], "takes 2 values"),
        ([HELLO | {"action_high": [9]}], "learns actions from"),
        ([HELLO, RESET | {"state": [1]}], "1 values, not 2"),
        ([HELLO, RESET, STEP | {"reward": float("nan")}], "NaN in the reward"),
        ([HELLO, RESET, STEP | {"state": [1e200, 10**400]}], "needs numbers"),
        ([HELLO, RESET, STEP | {"terminated": "no"}], "true or false"),
    ],
)
def test_rubbish_gets_one_error_and_teaches_nothing(server, messages, words):
    before = server.counts
    *_, last = talk(server, *messages, RESET)
    assert last["type"] == "error"
    assert words in last["message"]
    assert server.counts == before
    assert_healthy(server)


@settings(max_examples=150)
@given(st.data())
def test_it_survives_any_message(server, data):
    messages = [HELLO, RESET, STEP, STEP]
    at = data.draw(st.integers(0, 3))
    changed = st.dictionaries(st.sampled_from([*messages[at], "learn"]), VALUES).map(messages[at].__or__)
    messages[at] = data.draw(changed | st.binary(max_size=40))
    assert {answer["type"] for answer in talk(server, *messages)} <= {"ready", "action", "end", "error"}
    assert_healthy(server)


def test_wild_numbers_leave_a_checkpoint_that_resumes(tmp_path):
    options = {"settings": dataclasses.replace(TINY, publish_every=5), "checkpoint": tmp_path / "checkpoint"}
    with serving(**options) as server:
        talk(server, HELLO, RESET, *[STEP, STEP | {"state": [1e-3, 0]}] * 10)
        assert "deviations" in talk(server, HELLO, RESET, STEP | {"state": [1e12, 0]})[-1]["message"]
        talk(server, HELLO, RESET, *[STEP | {"state": [1e7, -1e6], "reward": 1e12}] * 20)
        assert_healthy(server)
    with serving(**options) as server:
        assert_healthy(server)


@pytest.mark.long
@pytest.mark.parametrize("episodes_before", [0, 15])
@pytest.mark.parametrize(("size", "reward"), [(1e7, -1), (1, 1e11)])
def test_a_wild_client_spoils_nothing_for_the_others(tmp_path, episodes_before, size, reward):
    """In the warm-up or after it."""
    files = {"output": tmp_path / "policy", "checkpoint": tmp_path / "checkpoint", "settings": SMALL}
    hello = HELLO | {"state_size": 3, "action_low": [0, -30], "action_high": [4, -10]}
    states = np.random.default_rng(0).normal(0, size, (150 if episodes_before else 30, 3)).tolist()
    with serving(**files) as server:
        play_remote(Aim(), range(episodes_before), port=server.address[1])
        talk(
            server,
            hello,
            RESET | {"state": states[0]},
            *(STEP | {"state": s, "reward": reward} for s in states),
        )
    with serving(**files) as server:
        play_remote(Aim(), range(episodes_before, 70), port=server.address[1])
        assert np.mean(play_remote(Aim(), range(5), port=server.address[1], learn=False)) > -2


def test_clients_that_vanish_or_stall_block_no_other(server):
    with socket.create_connection(server.address) as stalled:
        stalled.sendall(b'{"type": "hel')
        with socket.create_connection(server.address) as gone:
            gone.sendall(b"".join(json.dumps(message).encode() + b"\n" for message in (HELLO, RESET, STEP)))
            gone.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        assert_healthy(server)


def test_the_number_of_clients_is_bounded():
    with serving() as server, contextlib.ExitStack() as stack:
        for _ in range(MAX_CLIENTS):
            link = stack.enter_context(socket.create_connection(server.address, 30))
            link.sendall(json.dumps(HELLO).encode() + b"\n")
            assert b"ready" in link.recv(1000)
        assert "16 clients already" in talk(server, HELLO)[0]["message"]


@pytest.mark.parametrize("token", [None, "", TOKEN[:-1], TOKEN + "!", "\ud800", 7, [TOKEN], True])
def test_a_client_without_the_token_neither_fixes_the_sizes_nor_trains(token):
    with serving(settings=TINY) as server:
        (answer,) = talk(server, HELLO | {"token": token, "state_size": 5}, RESET, STEP)
        assert "token" in answer["message"]
        assert server.counts["steps"] == 0
        assert_healthy(server)


def test_connections_without_the_token_block_no_client(caplog):
    with serving(settings=TINY) as server, contextlib.ExitStack() as stack:
        links = []
        for number in range(MAX_STRANGERS + 5):
            links.append(stack.enter_context(socket.create_connection(server.address, 30)))
            if number % 50 == 0:  # so that the system's queue of connections does not fill
                assert "token" in talk(server, RESET)[0]["message"]
        assert_healthy(server)
        assert links[0].recv(1) == b""
    assert caplog.text.count("dropped a client") == 1


def test_the_token_is_random_private_and_found_by_the_same_user(monkeypatch):
    with serving(token=None, settings=TINY) as server, serving(token=None) as other:
        port, path = server.address[1], secret_path(secret_name(*server.address))
        assert (path.read_text().strip(), path.stat().st_mode & 0o777) == (server.token, 0o600)
        assert server.token != other.token
        assert len(play_remote(Aim(), [0], port=port)) == 1
        forget_secret(secret_name(*server.address))  # as on another machine
        with pytest.raises(InputError, match="KIWICHA_TOKEN"):
            play_remote(Aim(), [0], port=port)
        monkeypatch.setenv("KIWICHA_TOKEN", f"{server.token}\n")
        assert len(play_remote(Aim(), [0], port=port)) == 1
    assert not secret_path(secret_name(*other.address)).exists()
    with pytest.raises(InputError, match="16 or more"):
        PolicyServer(port=0, token="short")


def test_a_trained_policy_is_kept(tmp_path):
    (output := tmp_path / "swing.policy").write_bytes(trained := POLICY.read_bytes())
    output.chmod(0o600)
    quick = dataclasses.replace(TINY, warm_up=10, publish_every=5)
    options = {"output": output, "checkpoint": tmp_path / "checkpoint", "settings": quick}
    with serving(**options) as server:
        talk(server, HELLO, RESET, STEP)
        with pytest.raises(InputError, match="another run is writing"):
            PolicyServer(port=0, output=output)
    assert output.read_bytes() == trained
    # The second time, the output is the checkpoint's own policy, and needs no copy.
    for _ in range(2):
        with serving(**options) as server:
            talk(server, HELLO, RESET, *[STEP] * 20)
    (earlier,) = tmp_path.glob("swing.earlier*")
    assert earlier.read_bytes() == trained != output.read_bytes()
    assert {path.stat().st_mode & 0o777 for path in (earlier, output)} == {0o600}


def test_a_silent_client_is_dropped():
    with serving(timeout=0.05) as server, socket.create_connection(server.address, 30) as link:
        assert b"no message came" in link.recv(1000)


def test_a_port_in_use_and_an_environment_that_does_not_fit_are_refused(server):
    with pytest.raises(InputError, match=r"cannot listen.*in use"):
        PolicyServer(port=server.address[1])
    with pytest.raises(InputError, match=r"refused a hello.*takes 2 values"):
        play_remote(Aim(), [0], port=server.address[1])

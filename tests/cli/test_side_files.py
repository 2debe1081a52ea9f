"""Files that a command writes without being told their names never cost the user one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kiwicha.sw.actor import StoredPolicy
from kiwicha.sw.files import claim
from tests.support import kiwicha

TRAIN = ("actor", "train", "Pendulum-v1", "-o", "swing.policy", "--device", "reference", "--json")
TRAIN += ("--steps", 1, "--ddpg", "width=4", "--ddpg", "layers=1")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kiwicha.sw.learning.training._VALIDATION_SEEDS", range(1))


def make_users_files(*names):
    for name in names:
        Path(name).write_text("the user's")
    return lambda: all(Path(name).read_text() == "the user's" for name in names)


def test_training_spares_the_users_files():
    names = "swing.png", "swing.policy.checkpoint", "swing.policy.checkpoint.search"
    are_intact = make_users_files(*names)
    assert kiwicha(*TRAIN).json["plot"] == "swing-2.png"
    assert are_intact()
    assert set(os.listdir()) == {*names, "swing.policy", "swing-2.png"}


def test_an_interrupted_run_resumes_and_only_then_deletes_its_checkpoint(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(StoredPolicy, "save", interrupt)
        assert kiwicha(*TRAIN, "--no-plot").status == 130
    kiwicha(*TRAIN, "--seed", 1).assert_refused("seed=0")
    assert os.listdir() == ["swing.policy.checkpoint"]
    assert "Resuming" in kiwicha(*TRAIN, "--no-plot").stderr
    assert os.listdir() == ["swing.policy"]


def test_a_checkpoint_that_was_asked_for_stays():
    kiwicha(*TRAIN, "--no-plot", "--checkpoint", "swing.policy.checkpoint")
    assert "Resuming" in kiwicha(*TRAIN, "--no-plot").stderr
    assert sorted(os.listdir()) == ["swing.policy", "swing.policy.checkpoint"]


@pytest.mark.parametrize(
    "command",
    [
        "actor train Pendulum-v1 -o out",
        "actor train Pendulum-v1 -o other --checkpoint out",
        "actor serve --port 0 -o out",
        "beam simulate --current-ua 1 --periods 1 -o out",
        "dla run model --input x -o out",
        "lj run atoms --cutoff 2 -o out",
        "explore model --plot out",
    ],
)
def test_a_second_run_on_one_output_is_refused(command):
    with claim("out"):
        kiwicha(*command.split()).assert_refused("another run is writing out")
    assert not os.listdir()


@pytest.mark.long
def test_a_server_with_no_output_keeps_what_it_learns():
    are_intact = make_users_files("served.policy")
    command = [Path(sys.executable).with_name("kiwicha"), "actor", "serve", "--port", "0"]
    with subprocess.Popen([*command, "--device", "reference"], stderr=subprocess.PIPE, text=True) as server:
        try:
            *_, port = next(line for line in server.stderr if "Listening" in line).split()
            assert kiwicha("actor", "connect", "Pendulum-v1", "--port", port, "--episodes", 1).status == 0
        finally:
            server.terminate()
    assert are_intact()
    assert StoredPolicy.load("served-2.policy").policy.sizes[0] == 3

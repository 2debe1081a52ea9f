"""Kiwicha replaces only what the user named or it wrote itself, and one run at a time has an output."""

import os
import subprocess
import sys

import pytest

from kiwicha.hw.config import InputError
from kiwicha.sw import files


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def listing(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def mode(path):
    return os.stat(path).st_mode & 0o777


def write_beside(text):
    with files.side_file("a.png") as path, files.atomic_write(path) as file:
        file.write(text.encode())
    return str(path)


@pytest.mark.parametrize("alias", ["new/out", "./new/../new/out", "link"])
def test_a_second_claim_is_refused_and_claims_leave_nothing(alias, tmp_path):
    os.symlink("new/out", "link")
    with files.claim("new/out"), files.claim("new/other"):
        with pytest.raises(InputError, match="another run is writing"), files.claim(alias):
            pass
    with files.claimed_throughout(["new/out"]), files.claim(alias), files.claim(os.devnull):
        pass
    assert os.listdir() == ["link"]


def test_a_killed_run_frees_its_output():
    script = "from kiwicha.sw.files import claim\nwith claim('out'): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as run:
        run.stdout.readline()
        with pytest.raises(InputError, match="another run"), files.claim("out"):
            pass
        run.kill()
    with files.claim("out"):
        pass
    assert not os.listdir()


def test_a_side_file_replaces_only_its_own_unchanged_self(tmp_path):
    assert [write_beside("first"), write_beside("second")] == ["a.png", "a.png"]
    (tmp_path / "a.png").write_text("edited")
    assert [write_beside("third"), write_beside("fourth")] == ["a-2.png", "a-2.png"]
    assert listing(tmp_path) == {"a.png": "edited", "a-2.png": "fourth"}


@pytest.mark.parametrize(
    "make",
    [os.mkdir, os.mkfifo, lambda name: os.symlink("absent", name), lambda name: open(name, "w").close()],
    ids=["folder", "pipe", "link", "empty"],
)
def test_a_side_file_avoids_whatever_else_has_its_name(make):
    make("a.png")
    assert write_beside("plot") == "a-2.png"


def test_a_side_file_avoids_inputs_and_other_runs():
    write_beside("mine")
    with files.protecting(["a.png"]), files.claim("a-2.png"):
        assert write_beside("plot") == "a-3.png"


def test_a_file_that_the_user_saves_during_a_run_stays(tmp_path):
    with files.side_file("a.png") as path:
        (tmp_path / "a.png").write_text("the user's")
        with pytest.raises(InputError, match=r"a\.png"), files.atomic_write(path):
            pass
    assert write_beside("plot") == "a-2.png"
    assert (tmp_path / "a.png").read_text() == "the user's"


def test_generated_files_are_written_all_or_none(tmp_path):
    files.write_generated("rtl", {"a.v": b"1", "ip/a.xdc": b"1"})
    os.rename("rtl", "moved")
    files.write_generated("moved", {"a.v": b"2", "ip/a.xdc": b"2"})
    (tmp_path / "moved/ip/a.xdc").write_text("edited")
    with pytest.raises(InputError, match=r"replace moved/ip/a\.xdc, which"):
        files.write_generated("moved", {"a.v": b"3", "ip/a.xdc": b"3"})
    assert listing(tmp_path) == {"moved/a.v": "2", "moved/ip/a.xdc": "edited"}


def test_kept_files_arrive_after_a_failure_too_and_spare_the_users(tmp_path):
    (tmp_path / "core.v").write_text("the user's")
    for text in "first", "second":
        with pytest.raises(KeyError), files.kept_folder(".") as work:
            (work / "logs").mkdir()
            for name in "core.v", "logs/yosys.log":
                (work / name).write_text(text)
            raise KeyError
    assert listing(tmp_path) == {"core.v": "the user's", "core-2.v": "second", "logs/yosys.log": "second"}


def test_a_growing_file_keeps_earlier_ones_and_whole_records(tmp_path):
    for text in "first", "second", "":
        with pytest.raises(KeyboardInterrupt), files.growing_file("r.xyz") as partial:
            partial.write_text(text)
            with files.whole_record(partial), partial.open("a") as file:
                file.write("half a frame")
                raise KeyboardInterrupt
    with files.growing_file("r.xyz") as partial:
        partial.write_text("all")
    assert listing(tmp_path) == {"r.partial.xyz": "first", "r.partial-2.xyz": "second", "r.xyz": "all"}


def test_no_other_run_gets_a_file_that_is_growing():
    with files.growing_file("r.xyz") as partial, pytest.raises(InputError, match="another run"):
        with files.claim(partial):
            pass


@pytest.mark.parametrize("private", [0o600, 0o640, 0o755])
def test_a_replaced_file_has_its_mode_from_the_first_byte(private, tmp_path):
    (path := tmp_path / "r.xyz").touch()
    path.chmod(private)
    with files.growing_file(path) as partial:
        assert mode(partial) == private
    with files.atomic_write(path) as file:
        assert mode(file.fileno()) == private
    assert mode(path) == private


def test_a_secret_is_private():
    assert files.read_secret("udp:../a") is None
    files.store_secret("udp:../a", "old").chmod(0o644)
    path = files.store_secret("udp:../a", "new")
    assert (files.read_secret("udp:../a"), mode(path), mode(path.parent)) == ("new", 0o600, 0o700)
    files.forget_secret("udp:../a")
    assert not path.exists()

"""What holds for every command: it loses no file, and ends with one message, whatever goes wrong."""

import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from kiwicha.cli import doctor
from kiwicha.hw.config import InputError
from kiwicha.sw.files import atomic_write, decode_text, protecting
from tests.support import kiwicha

MAIN = "from kiwicha.cli.main import main; import sys; sys.exit(main())"


@pytest.mark.parametrize(
    "command",
    [
        "actor run other --input given --output {}",
        "actor run given --input other --output {}",
        "actor serve given -o {}",
        "lj forces given --cutoff 2 --output {}",
        "lj run other --exclude given --cutoff 2 -o {}",
        "beam simulate --current-ua 1 --periods 1 --machine given -o {}",
        "dla run other --input other --input given -o new --trace {}",
        "explore other --calibration given --plot {}",
    ],
)
@pytest.mark.parametrize("alias", ["./given", "link", "hard"])
def test_no_output_replaces_an_input(command, alias, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "given").write_text("precious")
    os.symlink("given", "link")
    os.link("given", "hard")
    kiwicha(*command.format(alias).split()).assert_refused(alias, "also an input")
    assert (tmp_path / "given").read_text() == "precious"


def test_two_outputs_do_not_share_a_name(tmp_path):
    same = tmp_path / "a.png"
    kiwicha("dla", "run", "m", "--input", "x", "-o", same, "--plot", same).assert_refused("of their own")


def test_a_write_protected_output_stays(tmp_path):
    (path := tmp_path / "forces.npy").write_text("precious")
    path.chmod(0o444)
    kiwicha("lj", "forces", "atoms", "--cutoff", 2, "--output", path).assert_refused("write-protected")


def test_the_images_of_an_input_folder_are_protected_and_its_other_files_keep_their_mode(tmp_path):
    for name in "photo.jpg", "result.npz":
        (tmp_path / name).touch(0o600)
    with protecting([tmp_path]):
        with pytest.raises(InputError, match="also an input"), atomic_write(tmp_path / "photo.jpg"):
            pass
        with atomic_write(tmp_path / "result.npz") as file:
            file.write(b"new")
    assert (tmp_path / "result.npz").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("kind", "limit", "words"),
    [(resource.RLIMIT_FSIZE, 2000, "cannot write"), (resource.RLIMIT_AS, 2 << 30, "ulimit -v")],
    ids=["disk", "memory"],
)
def test_too_little_room_is_one_message(kind, limit, words, tmp_path):
    script = f"import resource; resource.setrlimit({kind}, ({limit}, {limit})); {MAIN}"
    arguments = ["verilog", "read-engine"] if kind == resource.RLIMIT_AS else ["lj", "library", "--no-device"]
    done = subprocess.run(
        [sys.executable, "-Bc", script, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert words in done.stderr
    assert not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize(
    ("error", "words"), [(MemoryError, "too little memory"), (KeyError("x"), "KeyError")]
)
def test_no_error_ends_in_a_traceback(error, words, monkeypatch):
    def fail():
        raise error

    monkeypatch.setattr(doctor, "examine", fail)
    monkeypatch.delenv("KIWICHA_TRACEBACK")
    outcome = kiwicha("doctor")
    assert (outcome.status, outcome.stderr.count("\n")) == (1, 1)
    assert words in outcome.stderr


@pytest.mark.parametrize(
    ("work", "said"),
    [
        # A library's loop, which returns to Python only after hours.
        ("print(flush=True); hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)", ""),
        # A command that takes its time to save its state is left to do so.
        ("try: print(flush=True); time.sleep(600)\n    finally: time.sleep(3); print('saved')", "saved\n"),
    ],
    ids=["in a library", "in Python"],
)
def test_ctrl_c_ends_a_command(work, said):
    script = (
        "import hashlib, signal, time; from kiwicha.cli import doctor, guards\n"
        "signal.signal(2, signal.default_int_handler); guards._PATIENCE_SECONDS = 2\n"
        f"def examine():\n    {work}\ndoctor.examine = examine\n{MAIN}"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, "doctor"], stdout=subprocess.PIPE, text=True
    ) as command:
        try:
            command.stdout.readline()
            time.sleep(0.5)
            command.send_signal(signal.SIGINT)
            assert (command.wait(60), command.stdout.read()) == (130, said)
        finally:
            command.kill()


def test_workers_end_with_a_parent_that_is_killed():
    script = (
        "import os, time; from kiwicha.sw.explore.workers import open_workers\n"
        "def work(): print(os.getpid(), flush=True); time.sleep(100)\n"
        "with open_workers(1, None) as workers: list(workers.run(work, [()]))"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        assert psutil.Process(int(parent.stdout.readline())).ppid() == parent.pid
        parent.kill()
        # The pipe closes only when all that inherited it have ended.
        parent.communicate(timeout=60)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_text_is_the_same_however_it_was_saved(encoding, end):
    assert decode_text(f"1 Å{end}{end}2{end}".encode(encoding)) == "1 Å\n\n2\n"


def test_tables_have_no_padding():
    lines = kiwicha("doctor").stdout.splitlines()
    assert len(lines) > 5 and lines == [line.rstrip() for line in lines]

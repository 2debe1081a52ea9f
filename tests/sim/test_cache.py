"""The build cache, under commands that run at once and commands that are stopped."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from kiwicha.sim.cache import cached

# Writes half its product, says so, and writes the rest once it has read a line.
BUILDER = """
import sys
from kiwicha.sim.cache import cached

def build(folder):
    with open(folder / "product", "w", buffering=1) as file:
        file.write("first\\n")
        print("building", flush=True)
        input()
        file.write("second\\n")

print("asking", flush=True)
print((cached("test", sys.argv[1], build) / "product").read_text().split())
"""
WHOLE = "['first', 'second']\n"
# Builds a real device. With an argument, the whole command is killed as the compiler first runs.
DEVICE = """
import os, signal, subprocess, sys
from types import SimpleNamespace
from kiwicha.sim import library, verilator, virtual

def run(command, folder, real=verilator._run):
    if sys.argv[1:] and command[0] == "make":
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE).stdout.readline()
        os.killpg(0, signal.SIGKILL)
    real(command, folder)

def emit():
    print("building")
    text = "module top(input aclk, input [7:0] a, output [7:0] y); assign y = a + 1; endmodule\\n"
    return SimpleNamespace(name="top", text=text, widths={"aclk": 1, "a": 8, "y": 8})

verilator._run = run
device = virtual.VirtualDevice(library.build_library("key", emit), memory_bytes=0)
device.set_pin("a", 41)
device.step(1)
print(device.get_pin("y"))
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Starts a Python script that has an empty cache, in a path with a space."""
    monkeypatch.setenv("KIWICHA_CACHE", str(tmp_path / "a cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with contextlib.ExitStack() as stack:

        def start(script, *arguments):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen(
                [sys.executable, "-c", script, *arguments], text=True, start_new_session=True, **pipes
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def says(process, *lines):
    return [process.stdout.readline().strip() for _ in lines] == list(lines)


def finish(process):
    process.stdin.write("\n")
    process.stdin.flush()
    return process.stdout.read()


def test_one_command_builds_and_the_others_wait_for_all_of_it(command):
    first = command(BUILDER, "key")
    assert says(first, "asking", "building")
    others = [command(BUILDER, "key") for _ in range(3)]
    assert all(says(other, "asking") for other in others)
    # Another key does not wait.
    assert finish(command(BUILDER, "another")) == f"asking\nbuilding\n{WHOLE}"
    assert [other.poll() for other in others] == [None] * 3
    assert finish(first) == WHOLE
    assert [other.communicate("\n")[0] for other in others] == [WHOLE] * 3


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_stopped_build_is_done_again_by_the_command_that_waited(command, stop):
    # A shell starts background jobs with SIGINT ignored.
    first = command(f"import signal; signal.signal(2, signal.default_int_handler)\n{BUILDER}", "key")
    assert says(first, "asking", "building")
    second = command(BUILDER, "key")
    assert says(second, "asking")
    first.send_signal(stop)
    assert first.wait() != 0
    assert finish(second) == f"building\n{WHOLE}"


@pytest.mark.usefixtures("command")
def test_a_failed_or_emptied_build_is_done_again(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise OSError("no space left")

    def succeed(folder):
        (folder / "product").touch()

    with pytest.raises(OSError, match="no space"):
        cached("test", 1, fail)
    assert not list(tmp_path.rglob("half"))
    (cached("test", 1, succeed) / "product").unlink()
    assert os.listdir(cached("test", 1, succeed)) == os.listdir(cached("test", 1, fail)) == ["product"]


def test_two_commands_share_a_device_after_its_compiler_was_killed(command):
    assert command(DEVICE, "kill").wait() == -signal.SIGKILL
    both = [command(DEVICE), command(DEVICE)]
    assert sorted(each.communicate()[0] for each in both) == ["42\n", "building\n42\n"]


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize("damaged", [b"", b"who", b"whale"])
def test_a_damaged_product_is_built_again(damaged):
    def build(folder):
        (folder / "product").write_bytes(b"whole")

    (cached("test", 1, build) / "product").write_bytes(damaged)
    assert (cached("test", 1, build) / "product").read_bytes() == b"whole"

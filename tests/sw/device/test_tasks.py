"""Queued accesses give the same on the host's steps, in a thread of their own, and in a board's gates."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from kiwicha.sw.device import Access, Registers, TaskQueue, open_device
from kiwicha.sw.device.tasks import HostSteps
from tests.hw.boards.toy import ToyConfig, ToyCore
from tests.sw.device.test_board import MEMORY, TABLE, connect, line, verilog  # noqa: F401

METHODS = "read_register", "write_register", "read_memory", "write_memory", "wait"


@pytest.fixture(params=["host", "thread", "gates"])
def device(request):
    if request.param == "gates":
        request.getfixturevalue("line")
        yield connect()[0]
        return
    with open_device(ToyCore, ToyConfig(), memory_bytes=MEMORY) as virtual, ThreadPoolExecutor(1) as worker:
        plain = SimpleNamespace(**{name: getattr(virtual, name) for name in METHODS})
        if request.param == "thread":
            plain.submit = HostSteps(plain, worker).submit
        yield plain


def job(registers, length, timeout=100_000):
    return [registers.write("length", length), registers.write("add", length), *registers.job(timeout)]


def test_jobs_follow_each_other_and_each_task_has_its_own_results(device):
    registers, queue, lengths = Registers(device, TABLE), TaskQueue(device), [5000, 30, 700]
    tasks = [
        queue.submit(
            [
                Access.store(at + 1, b"%c" % at),
                *job(registers, length),
                Access.load(at + 1, 1),
                registers.read("total"),
            ]
        )
        for at, length in enumerate(lengths)
    ]
    for at in 2, 0, 1, 2:
        *outcome, loaded, total = tasks[at].result()
        assert registers.job_cycles(*outcome) == pytest.approx(lengths[at], abs=3)
        assert (loaded, total) == (bytes([at]), sum(lengths[: at + 1]))


def test_a_flag_goes_to_its_own_job_only(device):
    registers, queue = Registers(device, TABLE), TaskQueue(device)
    flagged = queue.submit(
        [registers.write("length", 900), registers.write("control", 1), *registers.job(9999)]
    )
    sound = queue.submit(job(registers, 10))
    with pytest.raises(OSError, match="start_while_busy"):
        registers.job_cycles(*flagged.result())
    assert registers.job_cycles(*sound.result())


@pytest.mark.parametrize("failing", ["wait", "write"])
def test_a_step_that_fails_drops_those_after_it_and_the_device_goes_on(device, failing):
    registers, queue = Registers(device, TABLE), TaskQueue(device)
    step, words = {
        "wait": (Access.wait(300), "timed out"),
        "write": (registers.write("total", 1), "refused"),
    }[failing]
    with queue:
        good = queue.submit([registers.write("add", 1), registers.read("total")])
        bad = queue.submit([registers.write("add", 2), step, registers.write("add", 4)])
        if failing == "wait":  # A write may have failed before this is submitted.
            later = queue.submit([registers.write("add", 8)])
    with pytest.raises(OSError, match=words):
        bad.result()
    if failing == "wait":
        with pytest.raises(OSError, match="dropped"):
            later.result()
    assert (good.result(), registers["total"]) == ([1], 3)


def test_any_number_of_accesses_can_be_run_but_not_submitted(device):
    registers, queue = Registers(device, TABLE), TaskQueue(device)
    accesses = [registers.write("add", 1), registers.read("total")] * 150
    with pytest.raises(ValueError, match="at most 256 steps"):
        queue.submit(accesses)
    assert queue.run(accesses) == list(range(1, 151))

"""Hold the C library to Python, without simulating anything twice.

Python's run on the Verilog is recorded. The C library then runs against that record: it must start the same
jobs on the same memory, and then finds there what Python read.
"""

import ctypes
import functools
import math
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.sw.device import Device
from kiwicha.sw.dla import Program, write_c_library
from kiwicha.sw.dla.network import Feed, Fetch, Grid
from kiwicha.sw.net.frames import as_frames

_TABLE = DlaCore.register_table(DlaConfig())
_START, _LOG_FIRST = _TABLE["control"].offset, _TABLE["log_first"].offset
_REGION = [_TABLE[name].offset for name in ("base", "size", "tensors", "tensors_shift", "reuse_weights")]


@dataclass
class _Job:
    region: list[int]
    stored: list[tuple[int, bytes]]
    loaded: list[tuple[int, bytes]] = field(default_factory=list)


class Recorder:
    """A device that notes its `jobs`, each with what the host wrote before it and read after it."""

    def __init__(self, device: Device) -> None:
        self._device, self._stored = device, list[tuple[int, bytes]]()
        self.jobs: list[_Job] = []
        self.registers: dict[int, int] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def read_register(self, offset: int) -> int:
        self.registers[offset] = self._device.read_register(offset)
        return self.registers[offset]

    def write_register(self, offset: int, value: int) -> None:
        if offset in (*_REGION, _LOG_FIRST):
            self.registers[offset] = value
        if offset == _START:
            # A job that runs again for its log does not count.
            if not self.registers[_LOG_FIRST]:
                self.jobs.append(_Job([self.registers[each] for each in _REGION], self._stored))
            self._stored = []
        self._device.write_register(offset, value)

    def read_memory(self, address: int, length: int) -> bytes:
        data = self._device.read_memory(address, length)
        for job in self.jobs[-1:]:
            job.loaded.append((address, data))
        return data

    def write_memory(self, address: int, data: bytes) -> None:
        self._stored.append((address, data))
        self._device.write_memory(address, data)


_CALLBACKS = {
    "read_register": CFUNCTYPE(c_int, c_void_p, c_uint32, POINTER(c_uint32)),
    "write_register": CFUNCTYPE(c_int, c_void_p, c_uint32, c_uint32),
    "read_memory": CFUNCTYPE(c_int, c_void_p, c_uint32, c_void_p, c_size_t),
    "write_memory": CFUNCTYPE(c_int, c_void_p, c_uint32, c_void_p, c_size_t),
    "wait": CFUNCTYPE(c_int, c_void_p, c_uint64),
}
_TRANSPORT_ERROR = 6


class Transport(ctypes.Structure):
    _fields_ = (
        ("context", c_void_p),
        ("memory_base", c_uint32),
        ("memory_bytes", c_uint64),
        *_CALLBACKS.items(),
        ("close", c_void_p),
    )


class _Replay:
    """The callbacks of a transport. `strayed` is the first thing in which a job differed from Python's.

    The values that are written may differ by `slack`.
    """

    def __init__(self, record: Recorder, memory_bytes: int, slack: int) -> None:
        self._slack, self._memory = slack, np.zeros(memory_bytes, np.uint8)
        self._jobs, self._registers, self._written = iter(record.jobs), record.registers, dict[int, int]()
        self.strayed = ""

    def _run_job(self) -> str:
        job = next(self._jobs, None)
        if job is None or job.region != [self._written.get(each) for each in _REGION]:
            return "registers"
        for address, data in job.stored:
            ours = self._memory[address : address + len(data)].view("<i2").astype(np.int32)
            if abs(ours - np.frombuffer(data, "<i2")).max(initial=0) > self._slack:
                return f"memory at {address:#x}"
        for address, data in reversed(job.loaded):
            self._memory[address : address + len(data)] = np.frombuffer(data, np.uint8)
        return ""

    def read_register(self, _: int, offset: int, value: Any) -> int:
        value[0] = self._registers.get(offset, 0)
        return 0

    def write_register(self, _: int, offset: int, value: int) -> int:
        self._written[offset] = value
        if offset == _START:
            self.strayed = self.strayed or self._run_job()
        return _TRANSPORT_ERROR * bool(self.strayed)

    def read_memory(self, _: int, address: int, data: int, length: int) -> int:
        ctypes.memmove(data, self._memory[address : address + length].tobytes(), length)
        return 0

    def write_memory(self, _: int, address: int, data: int, length: int) -> int:
        self._memory[address : address + length] = np.frombuffer(ctypes.string_at(data, length), np.uint8)
        return 0

    def wait(self, _: int, timeout: int) -> int:
        return 0


class _Live:
    """The callbacks of a transport to a device."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def read_register(self, _: int, offset: int, value: Any) -> int:
        value[0] = self._device.read_register(offset)
        return 0

    def write_register(self, _: int, offset: int, value: int) -> int:
        self._device.write_register(offset, value)
        return 0

    def read_memory(self, _: int, address: int, data: int, length: int) -> int:
        ctypes.memmove(data, self._device.read_memory(address, length), length)
        return 0

    def write_memory(self, _: int, address: int, data: int, length: int) -> int:
        self._device.write_memory(address, ctypes.string_at(data, length))
        return 0

    def wait(self, _: int, timeout: int) -> int:
        self._device.wait(timeout)
        return 0


@functools.cache
def _library() -> ctypes.CDLL:
    """One build serves every configuration, since a program brings its own fingerprint."""
    with tempfile.TemporaryDirectory() as folder:
        write_c_library(folder, virtual_device=False)
        command = ["cc", "-std=c99", "-O1", "-shared", "-fPIC", *Path(folder).glob("*.c"), "-ldl", "-lm"]
        subprocess.run([*command, "-o", "library.so"], cwd=folder, check=True)
        library = ctypes.CDLL(f"{folder}/library.so")
    library.kiwicha_message.restype = ctypes.c_char_p
    return library


def _real(values: np.ndarray, grid: Grid | None) -> np.ndarray:
    """As the C library takes and gives them."""
    values = np.ascontiguousarray(values, np.float32)
    return (values - grid.zero) * np.float32(grid.scale) if grid else values


def _pointers(arrays: list[np.ndarray]) -> Any:
    return (c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def _run(
    file: bytes, transport: Any, memory_bytes: int, inputs: list, outputs: list, *, judged: bool
) -> tuple[str, list[int]]:
    """The library's message if it fails, and the frames that it found beyond the program."""
    library, core, frames = _library(), c_void_p(), len(inputs[0])
    callbacks: list[Callable] = [kind(getattr(transport, name)) for name, kind in _CALLBACKS.items()]
    bus, beyond = Transport(None, 0, memory_bytes, *callbacks, None), []
    if not (status := library.kiwicha_dla_open(byref(core), byref(bus), file, c_size_t(len(file)))):
        library.kiwicha_dla_accept_loss(core, not judged)
        status = library.kiwicha_dla_run_frames(core, c_size_t(frames), _pointers(inputs), _pointers(outputs))
        beyond = [at for at in range(frames) if library.kiwicha_dla_is_beyond(core, c_size_t(at))]
    library.kiwicha_dla_close(core)
    return library.kiwicha_message(status).decode() if status else "", beyond


def _arrays(program: Program, frames: Any) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The inputs as the C library takes them, and room for the outputs."""
    network = program._network
    given = as_frames(network.inputs, frames, "the input", split=network.one_frame)
    inputs = [_real(array, _decodes(program).get(name)) for name, array in given.items()]
    return inputs, [np.zeros(len(inputs[0]) * math.prod(port.shape), np.float32) for port in network.outputs]


def _decodes(program: Program) -> dict[int | str, Grid]:
    views = [step.view for step in program._network.steps if isinstance(step, Feed | Fetch)]
    return {view.source: view.decode for view in reversed(views) if view.decode}


def judged_from_c(program: Program, file: bytes, frames: Any, device: Device) -> tuple[str, list[int], list]:
    """Run the C library on a device: its message or "", the frames beyond the program, and the outputs."""
    inputs, outputs = _arrays(program, frames)
    return *_run(file, _Live(device), device.memory_bytes, inputs, outputs, judged=True), outputs


def check_from_c(
    program: Program,
    file: bytes,
    frames: Any,
    record: Recorder,
    expected: Mapping[str, np.ndarray],
    *,
    judged: bool = False,
) -> None:
    """The C library, given the program's `file`, does what `record` holds and gets the `expected` outputs.

    If the frames are `judged`, it must find none beyond the program.
    """
    network, decodes, (inputs, outputs) = program._network, _decodes(program), _arrays(program, frames)
    fetches = [step for step in network.steps if isinstance(step, Fetch)]
    grids = {step.name: step.view.grid for step in fetches if not step.view.steps}
    # The two Softmaxes differ in their last bits, which may tip a rounding that follows.
    softmax = bool(program.host_ops)
    fed_back = any(
        isinstance(step, Feed) and step.view.source not in program.inputs for step in network.steps
    )
    replay = _Replay(record, program.memory_bytes, softmax and fed_back)
    message, _ = _run(file, replay, program.memory_bytes, inputs, outputs, judged=judged)
    assert not replay.strayed, f"the C library differs from Python in its {replay.strayed}"
    assert not message, f"the C library says: {message}"

    for port, found in zip(network.outputs, outputs, strict=True):
        wanted = expected[port.name]
        grid = None if wanted.dtype.kind == "f" else grids.get(port.name) or decodes.get(port.name)
        step = (grids.get(port.name) or Grid(0, 0, 0, 0)).scale * 1.001
        relative = 2e-3 if wanted.dtype == np.float16 else 1e-5 * softmax
        assert np.allclose(
            found, _real(wanted, grid).ravel(), relative, softmax * (step + 1e-7) + relative * 1e-4
        ), f"the C library's {port.name} differs"

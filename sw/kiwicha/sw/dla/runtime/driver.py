"""Run a scheduled network's layers on a device, one batch of frames at a time."""

from collections.abc import Sequence

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.hw.dla.profiler import CAUSES, LOG_LAYERS, LOG_STRIDE

from ...device import Device, MemoryTraffic, Registers, memory_base, memory_traffic
from ..network import Array, Layer
from ..schedule import Image, Job

_PATIENCE = 200
"""Times the estimate that a job may take, on a slow or busy memory, before it counts as hung."""


class Driver:
    """Loads `image` at `base`. A batch is then a `write`, `run` and `read` for each step of the network."""

    def __init__(self, device: Device, config: DlaConfig, image: Image, *, base: int = 0) -> None:
        self._device, self._image, self._base = device, image, memory_base(device) + base
        self._registers = Registers(device, DlaCore.register_table(config))
        if base + image.memory_bytes > device.memory_bytes:
            raise InputError(
                f"the program needs {image.memory_bytes} bytes of memory, "
                f"and the device has {device.memory_bytes}"
            )
        # The first job loads its weights whatever the core holds, so loading a program again mends it.
        self._registers["reuse_weights"] = 0
        device.write_memory(self._base, image.data)
        self._written = {placement.tensor: placement for placement in image.written}
        self._read = {placement.tensor: placement for placement in image.read}
        self._jobs = iter(image.jobs)
        self._profiling, self._frames = False, 1
        self.cycles = self.saturated = 0
        self.traffic = None if memory_traffic(device) is None else MemoryTraffic()
        """Of the jobs that `cycles` counts. Only a virtual device can tell."""
        self.profile: list[dict[str, int]] = []
        """For each layer of the last batch that was profiled, its cycles by cause."""

    def begin_frame(self, *, frames: int = 1, profile: bool = False) -> None:
        """Begin a batch of this many frames. Zeros fill the rest of it."""
        self._frames = frames
        self._jobs, self._profiling = iter(self._image.jobs), profile
        if profile:
            self.profile = []

    def write(self, tensor: int, values: Array) -> None:
        placement = self._written[tensor]
        # The last zero is for the index -1.
        padded = np.zeros(values.size // self._frames * self._image.batch + 1, "<i2")
        padded[: values.size] = values.ravel()
        self._device.write_memory(self._base + placement.address, padded[placement.index].tobytes())

    def read(self, tensor: int) -> Array:
        placement = self._read[tensor]
        raw = self._device.read_memory(self._base + placement.address, 2 * int(placement.index.max()) + 2)
        batch = np.frombuffer(raw, "<i2")[placement.index].reshape(-1, *placement.index.shape[-4:])
        return batch[: self._frames]

    def run(self, layers: list[Layer]) -> None:
        job, registers = next(self._jobs), self._registers
        registers["base"], registers["size"] = (
            self._base + job.address,
            self._image.memory_bytes - job.address,
        )
        # A job overwrites its input, so one that must run again for its log needs a copy.
        reruns = range(LOG_LAYERS, len(layers) - 1, LOG_LAYERS) if self._profiling else ()
        scratch = self._base + len(self._image.data), self._image.memory_bytes - len(self._image.data)
        before = self._device.read_memory(*scratch) if reruns else b""
        earlier = memory_traffic(self._device)
        self.cycles += self._start(job, 0)
        if self.traffic and earlier and (now := memory_traffic(self._device)):
            self.traffic += now - earlier
        self.saturated += registers["saturated"]
        if self._profiling:
            self._profile(job, len(layers), reruns, (scratch[0], before))
        registers["reuse_weights"] = 1

    def _profile(self, job: Job, layers: int, reruns: Sequence[int], tensors: tuple[int, bytes]) -> None:
        """Read the log of the job that has just run. It holds 64 layers, so longer jobs run again."""
        totals = np.array([self._registers[f"cycles_{cause}"] for cause in CAUSES])
        spent = self._log(layers - 1)
        for first in reruns:
            self._device.write_memory(*tensors)
            self._start(job, first)
            spent += self._log(layers - 1 - first)
        # The log lacks the last layer's last turn.
        spent.append(np.maximum(totals - np.sum(spent, axis=0), 0).tolist())
        self.profile += [dict[str, int](zip(CAUSES, map(int, row), strict=True)) for row in spent]

    def _start(self, job: Job, first_logged: int) -> int:
        self._registers["log_first"] = first_logged
        self._registers.start()
        return self._registers.finish(_PATIENCE * sum(job.estimates) + 1_000_000)

    def _log(self, layers: int) -> list[list[int]]:
        def entry(index: int) -> int:
            self._registers["log_index"] = index
            return self._registers["log_spent"]

        rows = range(min(layers, LOG_LAYERS))
        return [[entry(LOG_STRIDE * row + cause) for cause in range(len(CAUSES))] for row in rows]

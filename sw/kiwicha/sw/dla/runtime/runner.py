"""Run a program on the Verilog, on a device of the caller's, or on the numpy reference."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaCore

from ...closing import Closing
from ...device import Device, MemoryTraffic, open_device
from ...net.frames import Inputs, as_frames, batches
from ...progress import Progress, quiet
from ..network import Array, Feed
from ..program import Program
from ..reference import Reference
from .driver import Driver
from .host import Scaled, batch_size, run_steps

_log = logging.getLogger("kiwicha")
_NOTABLY_BEYOND = 1.5
"""Inputs often pass the calibrated peak a little, and with headroom that does no harm."""
_FEW_STEPS = 64


@dataclass(frozen=True)
class LayerReport:
    name: str
    ops: tuple[str, ...]
    macs: int
    estimated_cycles: int
    cycles: dict[str, int] | None
    """For a frame of the first batch, by cause: `computing`, or what the PE array waited for."""
    snr_db: float | None
    """Against the float model, as measured when compiling."""
    saturated: int
    """Values, over all frames."""


@dataclass(frozen=True)
class Result:
    outputs: dict[str, Array]
    cycles: int | None
    """For one frame, on average. None on the reference."""
    utilization: float | None
    layers: list[LayerReport]
    traffic: MemoryTraffic | None = None
    """What the core asked of its memory, over all frames. Only a virtual device can tell."""


def layer_reports(program: Program, cycles: list[dict[str, int]], saturated: list[int]) -> list[LayerReport]:
    """One for each layer. An empty list stands for figures that were not measured."""
    batch = program._image.batch
    estimates = [round(estimate / batch) for job in program._image.jobs for estimate in job.estimates]
    cycles = [{cause: round(spent / batch) for cause, spent in layer.items()} for layer in cycles]
    return [
        LayerReport(
            layer.name,
            layer.ops,
            layer.macs,
            estimates[at],
            cycles[at] if cycles else None,
            layer.snr_db,
            saturated[at] if saturated else 0,
        )
        for at, layer in enumerate(program._network.layers)
    ]


class Runner(Closing):
    """Holds a program on a device, and runs frames through it.

    `device` is "rtl" for a virtual device with the `options` of `open_device`, "reference" for numpy,
    "serial:PORT", "udp:HOST" or "uio:NAME" for a board, or a `Device`. The program lies `base` bytes into its
    memory.
    """

    def __init__(
        self,
        program: Program,
        device: Device | str = "rtl",
        *,
        base: int = 0,
        **options: Any,
    ) -> None:
        self._program, self._network, self._owned, self._driver = program, program._network, None, None
        if base < 0 or base % program.config.word_bytes:
            raise InputError(f"base must be a multiple of {program.config.word_bytes}, not {base}")
        if isinstance(device, str) and device != "reference":
            options.setdefault("memory_bytes", base + program.memory_bytes)
            device = self._owned = open_device(DlaCore, program.config, device, **options)
        if not isinstance(device, str):
            try:
                self._driver = Driver(device, program.config, program._image, base=base)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        """Close the device, if this opened it."""
        if self._owned:
            self._owned.close()

    def run(
        self, inputs: Inputs, *, progress: Progress = quiet, name: str = "the input", profile: bool = True
    ) -> Result:
        """Run frames: an array whose first axis counts them, or one for each input by name.

        `name` is what messages call them. Without `profile`, the layers' cycles are not read, which over a
        link takes a dozen round trips a layer.
        """
        network, driver = self._network, self._driver
        split = network.one_frame
        frames = as_frames(network.inputs, inputs, name, split=split)
        at_once = self._program._image.batch if driver else batch_size(each.shape for each in network.tensors)
        parts = batches(frames, at_once)
        results, saturated, peaks = [], np.zeros(len(network.layers), int), dict[int, float]()
        clipped: set[int] = set()
        cycles_before, traffic_before = (driver.cycles, driver.traffic) if driver else (0, None)
        for done, part in enumerate(parts):
            progress("Running", done, len(parts))
            reference, flagged = Reference(network), driver.saturated if driver else 0
            if driver:
                driver.begin_frame(frames=len(next(iter(part.values()))), profile=profile and done == 0)
            engine = Scaled(network, driver or reference)
            engine.peaks, engine.clipped = peaks, clipped
            arrays = run_steps(network.steps, network.constants, part, engine)
            results.append({port.name: arrays[port.name] for port in network.outputs})
            if driver and driver.saturated > flagged:
                # The core counts saturation for a whole job. The reference says in which layers.
                run_steps(network.steps, network.constants, part, Scaled(network, reference))
            saturated += reference.saturated or 0
        self._warn(peaks, clipped, saturated.tolist(), name)

        count, outputs = len(next(iter(frames.values()))), {}
        for port in network.outputs:
            each = [array for result in results for array in result[port.name]]
            if len({array.shape for array in each}) > 1:
                raise InputError(
                    f"the output {port.name!r} has another shape for each frame; run them one at a time"
                )
            stacked, batched = np.stack(each), split and port.shape[:1] == each[0].shape[:1] == (1,)
            outputs[port.name] = stacked[:, 0] if batched else stacked if count > 1 else stacked[0]
        layers = layer_reports(
            self._program, driver.profile if driver and profile else [], saturated.tolist()
        )
        if not driver:
            return Result(outputs, None, None, layers)
        cycles = round((driver.cycles - cycles_before) / count)
        utilization = self._program.macs / (self._program.config.multipliers * cycles or math.inf)
        traffic = driver.traffic and traffic_before and driver.traffic - traffic_before
        return Result(outputs, cycles, utilization, layers, traffic)

    def _warn(self, peaks: dict[int, float], clipped: set[int], saturated: list[int], name: str) -> None:
        network, cure = self._network, "calibrate on frames like these"
        for feed in (step for step in network.steps if isinstance(step, Feed)):
            tensor, peak = network.tensors[feed.target], peaks[feed.target]
            cut = feed.target in clipped and not feed.view.grid
            if cut and peak <= tensor.peak * _NOTABLY_BEYOND:
                _log.warning(
                    "%s leaves the calibrated range: values of %r were clipped, at a cost in accuracy; %s",
                    *(name, feed.view.source, cure),
                )
            elif cut or 0 < tensor.peak * _NOTABLY_BEYOND < peak:
                _log.warning(
                    "%s leaves the calibrated range: %r reaches %.4g, against %.4g%s; %s",
                    *(name, feed.view.source, peak, tensor.peak, ", and was clipped" * cut, cure),
                )
            if 0 < peak < min(tensor.peak / 8, _FEW_STEPS * tensor.scale):
                _log.warning(
                    "%s is far below the calibrated range: %r reaches %.4g, against %.4g; %s",
                    *(name, feed.view.source, peak, tensor.peak, cure),
                )
        if any(saturated):
            first = network.layers[next(at for at, count in enumerate(saturated) if count)]
            _log.warning(
                "%s values saturated, first in layer %r; %s", f"{sum(saturated):,}", first.name, cure
            )

"""Run a program on the Verilog, on a device of the caller's, or on the numpy reference."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaCore

from ...closing import Closing
from ...device import Device, MemoryTraffic, open_device
from ...net.beyond import compute_or_refuse
from ...net.frames import Inputs, as_frames, batches
from ...net.onnx.float_frames import FloatFrames
from ...progress import Progress, quiet
from ..network import Array, Port
from ..program import Program
from ..reference import Reference
from .driver import Driver
from .host import batch_size
from .judge import Judge

_CURE = (
    "Calibrate on frames like these (for louder ones, --headroom serves too), or let the host compute them: "
    "give the ONNX file or --float-model, without --no-host"
)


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
    host_frames: list[int] = field(default_factory=list)
    """The frames that were beyond the program, and that the float model computed."""
    beyond_frames: list[int] = field(default_factory=list)
    """The same, and also those whose loss was accepted."""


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

    A frame that clips, saturates to its harm or is too faint is beyond the program. `float_model`, the ONNX
    file or model that was compiled, then computes it. Without one, `run` raises `BeyondError`. With
    `accept_loss` it gives what the core made of the frame.
    """

    def __init__(
        self,
        program: Program,
        device: Device | str = "rtl",
        *,
        base: int = 0,
        float_model: Any = None,
        accept_loss: bool = False,
        **options: Any,
    ) -> None:
        self._program, self._network, self._owned, self._driver = program, program._network, None, None
        if base < 0 or base % program.config.word_bytes:
            raise InputError(f"base must be a multiple of {program.config.word_bytes}, not {base}")
        self._accept_loss, self._float_run = accept_loss, None
        if float_model is not None:
            self._float_run = FloatFrames(float_model, program.inputs, program.outputs)
        self._judge = Judge(self._network, self._float_run)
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
        frames = as_frames(network.inputs, inputs, name, split=network.one_frame)
        at_once = self._program._image.batch if driver else batch_size(each.shape for each in network.tensors)
        parts = batches(frames, at_once)
        results = {port.name: list[Array]() for port in network.outputs}
        beyond, saturated = dict[int, str](), np.zeros(len(network.layers), int)
        cycles_before, traffic_before = (driver.cycles, driver.traffic) if driver else (0, None)
        for done, part in enumerate(parts):
            progress("Running", done, len(parts))
            arrays, counts, reasons = self._run_batch(part, profile=profile and done == 0)
            for output, each in results.items():
                each.extend(arrays[output])
            beyond |= {done * at_once + frame: reason for frame, reason in reasons.items()}
            saturated += counts or 0
        options = {"accept_loss": self._accept_loss, "name": name, "cure": _CURE}
        host_frames = compute_or_refuse(frames, results, beyond, self._float_run, **options)

        outputs = {
            port.name: _stacked(port, results[port.name], network.one_frame) for port in network.outputs
        }
        layers = layer_reports(
            self._program, driver.profile if driver and profile else [], saturated.tolist()
        )
        result = Result(outputs, None, None, layers, None, host_frames, sorted(beyond))
        if not driver:
            return result
        cycles = round((driver.cycles - cycles_before) / len(next(iter(frames.values()))))
        utilization = self._program.macs / (self._program.config.multipliers * cycles or math.inf)
        traffic = driver.traffic and traffic_before and driver.traffic - traffic_before
        return dataclasses.replace(result, cycles=cycles, utilization=utilization, traffic=traffic)

    def _run_batch(
        self, frames: dict[str, Array], *, profile: bool
    ) -> tuple[dict[str, Array], list[int], dict[int, str]]:
        """The host's arrays, the values that saturated in each layer if any did, and the frames beyond."""
        network, driver = self._network, self._driver
        reference, flagged = Reference(network), driver.saturated if driver else 0
        if driver:
            driver.begin_frame(frames=len(next(iter(frames.values()))), profile=profile)
        engine = self._judge.engine(driver or reference)
        arrays = engine.run_frames(frames)
        if driver and driver.saturated > flagged:
            # The core counts saturation for a whole job. The reference says in which layers.
            self._judge.engine(reference).run_frames(frames)
        counts = reference.saturated
        return arrays, counts, self._judge.beyond(frames, engine, arrays, saturated=any(counts))


def _stacked(port: Port, frames: list[Array], split: bool) -> Array:
    """An output's frames as one array, in the model's own layout."""
    if len({array.shape for array in frames}) > 1:
        raise InputError(f"the output {port.name!r} has another shape for each frame; run them one at a time")
    stacked = np.stack(frames)
    if split and port.shape[:1] == frames[0].shape[:1] == (1,):
        return stacked[:, 0]
    return stacked if len(frames) > 1 else stacked[0]

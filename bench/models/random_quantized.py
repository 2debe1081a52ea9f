"""Random quantised networks, and a check of their Verilog against the `qonnx` package."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from amaranth import Module
from amaranth.lib import wiring

from kiwicha.sim.virtual import VirtualDevice
from kiwicha.sw.device import open_component
from kiwicha.sw.unrolled import UnrolledNetwork, unroll

from .builder import Net

FRAMES = 24
_DOMAIN = "qonnx.custom_op.general"
_MODES = "ROUND", "ROUND", "ROUND", "FLOOR", "CEIL", "UP", "DOWN", "HALF_UP", "HALF_DOWN"
_IN_ONE_SIMULATOR = 25


class _Drawing(Net):
    """Tensors have their channels on axis 1, but those of a set on the last."""

    def one_of(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def size(self, least: int, most: int) -> int:
        return int(self.rng.integers(least, most + 1))

    def quantized(self, x: Any, reach: Any, most_bits: int = 7, *, zero: bool = False) -> str:
        """About from `-reach` to `reach`, on a grid of powers of two."""
        if self.rng.random() < 0.1:
            return self.BipolarQuant(x, np.asarray(reach / 4), domain=_DOMAIN)
        bits, signed = self.size(2, most_bits), self.one_of(1, 1, 0)
        options = {"signed": signed, "narrow": self.one_of(0, 0, 1), "rounding_mode": self.one_of(*_MODES)}
        point = float(self.one_of(0, 0, 0, 1)) if zero else 0.0
        return self.Quant(
            x, np.asarray(reach / 2.0 ** (bits - 1)), point, float(bits), domain=_DOMAIN, **options
        )

    def matrix(self, *shape: int, outputs_first: bool = False) -> str:
        values = self.rng.normal(0, 0.5, shape) * (self.rng.random(shape) < self.one_of(0.5, 1, 1))
        each = (shape[0], *[1] * (len(shape) - 1)) if outputs_first else shape[-1:]
        return self.quantized(values, 2.0 ** self.rng.integers(-1, 1, self.one_of((), each)), 6)

    def activated(self, x: str, channels: int, *, norm: bool = True) -> str:
        if norm and self.rng.random() < 0.35:
            gain = self.rng.uniform(0.3, 1.5, channels) * self.rng.choice([1, 1, -1], channels)
            x = self.BatchNormalization(x, gain, self.bias(channels), self.bias(channels), np.ones(channels))
        kind = self.one_of("none", "none", "relu", "relu", "relu", "leaky", "clip", "tanh")
        x = self.Relu(x) if kind == "relu" else self.LeakyRelu(x, alpha=0.125) if kind == "leaky" else x
        x = self.Clip(x, -1.0, 1.5) if kind == "clip" else self.Tanh(x) if kind == "tanh" else x
        return self.quantized(x, self.one_of(1.0, 2.0, 4.0), zero=True)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        x = self.MatMul(x, self.matrix(inputs, outputs))
        return (
            self.Add(x, self.quantized(self.rng.normal(0, 0.5, outputs), 1.0))
            if self.rng.random() < 0.7
            else x
        )

    def layers(self, x: str, size: int, count: int, *, norm: bool = True) -> tuple[str, int]:
        for _ in range(count):
            kind = self.one_of("plain", "plain", "plain", "residual", "join")
            outputs = size if kind == "residual" else self.size(1, 6)
            y = self.dense(x, size, outputs)
            y = self.activated(self.Add(x, y) if kind == "residual" else y, outputs, norm=norm)
            x, size = (self.Concat(x, y, axis=-1), size + outputs) if kind == "join" else (y, outputs)
        return x, size

    def image_layer(self, x: str, channels: int, space: np.ndarray) -> tuple[str, int, np.ndarray]:
        kind = self.one_of("conv", "conv", "conv", "residual", "join", "max")
        kernel, stride = self.rng.integers(1, 4, len(space)), self.rng.choice([1, 1, 2], len(space))
        dilation = self.rng.choice([1, 1, 1, 2], len(space)) if kind != "max" else 0 * kernel + 1
        reach = (kernel - 1) * dilation
        before = self.rng.integers(0, reach + 1)
        after = self.rng.integers(0, reach - before + 1)
        if kind in ("residual", "join") or (space + before + after <= reach).any():
            stride, after = 0 * stride + 1, reach - before
        window = {
            "kernel_shape": kernel.tolist(),
            "strides": stride.tolist(),
            "pads": [*before.tolist(), *after.tolist()],
        }
        space = (space + before + after - reach - 1) // stride + 1
        if kind == "max":
            return self.MaxPool(x, **window), channels, space
        groups = self.one_of(1, 1, channels)
        outputs = channels if kind == "residual" or groups > 1 else self.size(1, 3)
        weights = self.matrix(outputs, channels // groups, *kernel, outputs_first=True)
        y = self.Conv(x, weights, group=groups, dilations=dilation.tolist(), **window)
        y = self.activated(self.Add(x, y) if kind == "residual" else y, outputs)
        return (
            (self.Concat(x, y, axis=1), channels + outputs, space) if kind == "join" else (y, outputs, space)
        )

    def images(self, x: str, channels: int, space: np.ndarray) -> str:
        for _ in range(self.size(1, 2)):
            x, channels, space = self.image_layer(x, channels, space)
        ending, axes = self.one_of("image", "flatten", "max", "sum"), np.arange(2, 2 + len(space))
        if ending == "image":
            return x
        if ending == "flatten":
            return self.dense(self.Flatten(x), channels * int(space.prod()), self.size(1, 2))
        x = self.ReduceSum(x, axes, keepdims=0) if ending == "sum" else self.Flatten(self.GlobalMaxPool(x))
        return self.dense(x, channels, self.size(1, 4))

    def sets(self, x: str, size: int) -> str:
        x, size = self.layers(x, size, 1, norm=False)
        if self.rng.random() < 0.3:
            x = self.activated(self.Sub(x, self.ReduceMax(x, axes=[1])), size, norm=False)
        x = self.one_of(
            lambda: self.ReduceSum(x, np.array([1]), keepdims=0),
            lambda: self.ReduceMax(x, axes=[1], keepdims=0),
        )()
        return self.dense(*self.layers(x, size, self.size(0, 1)), self.size(1, 4))


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    options: dict[str, Any]
    """For `unroll`."""
    frames: np.ndarray


def random_case(seed: int, batch: int = 1) -> Case:
    """The first frames are the extremes: beyond either end of the grid, and mixes of the two."""
    net = _Drawing(seed, opset=13)
    kind = net.one_of("dense", "dense", "dense", "signal", "image", "set")
    space = np.array(
        {"signal": [net.size(3, 12)], "image": [net.size(2, 6), net.size(3, 6)]}.get(kind, []), int
    )
    shape = {"dense": [net.size(1, 9)], "set": [net.size(2, 7), net.size(1, 4)]}.get(kind) or [
        net.size(1, 2),
        *space.tolist(),
    ]
    x, options = net.input([batch, *shape]), {}
    frames = np.rint(net.rng.normal(0, 16, (FRAMES, *shape))) / 16
    frames[:8] = 100 * net.rng.choice([-1, 1], frames[:8].shape)
    frames[0], frames[1] = 100, -100
    if net.rng.random() < 0.25:
        options["input_grid"] = bits, fraction = net.size(2, 8), net.size(0, 4)
        frames = np.clip(np.rint(frames * 2**fraction), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1) / 2**fraction
    else:
        x = net.quantized(x, 2.0, zero=True)

    if kind == "dense":
        x, size = net.layers(x, shape[0], net.size(1, 3))
        y = net.dense(x, size, net.size(1, 4)) if net.rng.random() < 0.6 else x
    else:
        y = net.sets(x, shape[1]) if kind == "set" else net.images(x, shape[0], space)
    beats = shape[0] if kind == "set" else int(space.prod())
    if net.rng.random() < 0.5:
        options["interval"] = beats * net.one_of(1, 2, 3, 4, 7, 20) + net.one_of(0, 0, 1)
    elif kind == "dense" and net.rng.random() < 0.5:
        options["stages"] = net.size(1, 20)
    model = net.model(y)
    model.opset_import.append(onnx.helper.make_opsetid(_DOMAIN, 1))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return Case(model, options, frames.astype(np.float32))


def qonnx_outputs(seed: int) -> np.ndarray:
    """What the `qonnx` package makes of the case's frames."""
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx
    from qonnx.transformation.infer_shapes import InferShapes

    case = random_case(seed, FRAMES)
    with warnings.catch_warnings(action="ignore"):
        (outputs,) = execute_onnx(
            ModelWrapper(case.model).transform(InferShapes()), {"x": case.frames}
        ).values()
    return outputs


class _SideBySide(wiring.Component):
    def __init__(self, cores: Sequence[Any]) -> None:
        self._cores = cores
        ports = (enumerate(core.signature.members[side] for core in cores) for side in ("s_axis", "m_axis"))
        sides = zip(("s_axis", "m_axis"), ports, strict=True)
        super().__init__({f"{side}{number}": member for side, members in sides for number, member in members})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        for number, core in enumerate(self._cores):
            m.submodules[f"network{number}"] = core
            for side in "s_axis", "m_axis":
                wiring.connect(m, wiring.flipped(getattr(self, f"{side}{number}")), getattr(core, side))
        return m


def _fault(device: Any, number: int, network: UnrolledNetwork, numbers: np.ndarray, stall: float) -> str:
    """It gets one frame alone, is reset amid its frames, and then gets them all."""
    source, sink, entering, leaving = f"s_axis{number}", f"m_axis{number}", network.input, network.output
    patience = 100 * (abs(network.latency) + network.interval)
    try:
        device.send(source, entering.pack(numbers[:1]))
        left = device.transfers(sink, leaving.beats, patience)[1][-1]
        latency = int(left) - int(device.transfers(source, entering.beats, patience)[1][-1])
        device.send(source, entering.pack(numbers))
        device.step(abs(network.latency) + network.interval // 2 + 1)
        device.reset()
        device.send(source, entering.pack(numbers))
        results = leaving.unpack(device.receive(sink, len(numbers) * leaving.beats, len(numbers) * patience))
    except TimeoutError:
        return f"it hangs with stalls of {stall}; "
    if not np.array_equal(results, network.reference(numbers)):
        return f"wrong results with stalls of {stall}; "
    intervals = set(np.diff(device.transfers(source)[1][:: entering.beats]).tolist())
    is_as_stated = (latency, intervals) == (network.latency, {network.interval})
    return "" if stall or is_as_stated else f"latency {latency}, intervals {intervals}; "


def verilog_faults(networks: Sequence[UnrolledNetwork], inputs: Sequence[np.ndarray]) -> list[str]:
    """For each network, how its Verilog departs from its reference or its stated cycles, or nothing."""
    faults = [""] * len(networks)
    with open_component(_SideBySide([network.core() for network in networks])) as built:
        library = built.library
    for stall in 0.0, 0.5:
        with VirtualDevice(library, stall=stall) as device:
            for at, (network, numbers) in enumerate(zip(networks, inputs, strict=True)):
                faults[at] += _fault(device, at, network, numbers, stall)
    return faults


def faults_of(seeds: Sequence[int], *, verilog: bool = True) -> dict[int, str]:
    """What is wrong with each of these networks that has a fault."""
    cases = [random_case(seed) for seed in seeds]
    networks = [unroll(case.model, **case.options) for case in cases]
    inputs = [network.encode(case.frames) for network, case in zip(networks, cases, strict=True)]
    faults = verilog_faults(networks, inputs) if verilog else [""] * len(seeds)
    for at, (seed, network, numbers) in enumerate(zip(seeds, networks, inputs, strict=True)):
        (outputs,) = network.decode(network.reference(numbers)).values()
        if not np.array_equal(outputs, qonnx_outputs(seed)):
            faults[at] += "not what qonnx gives"
    return {seed: fault for seed, fault in zip(seeds, faults, strict=True) if fault}


def check(seeds: Sequence[int]) -> dict[int, str]:
    """As `faults_of`, for many."""
    faults: dict[int, str] = {}
    for start in range(0, len(seeds), _IN_ONE_SIMULATOR):
        faults |= faults_of(some := seeds[start : start + _IN_ONE_SIMULATOR])
        print(
            f"{start + len(some) - len(faults)} of {start + len(some)} equal qonnx on the Verilog",
            *faults.items(),
            flush=True,
        )
    return faults

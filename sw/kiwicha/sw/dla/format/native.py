"""The program file's section for the C library: how to write the inputs and read the outputs.

It is empty for a program that needs more of the host than one final Softmax for each output.
"""

import math
import struct

import numpy as np
import onnx

from kiwicha.hw.dla import DlaConfig

from ..network import Array, Feed, Fetch, HostStep, Network
from ..schedule import Image

_HEADER, _TRANSFER = struct.Struct("<6IQ"), struct.Struct("<4I2id")


def _softmaxes(network: Network) -> dict[str, tuple[str, int]] | None:
    """For each Softmax over whole rows: its input and its row's length. None if the host has other nodes."""
    shapes, found = (
        {step.name: step.view.index.shape for step in network.steps if isinstance(step, Fetch)},
        {},
    )
    for step in (step for step in network.steps if isinstance(step, HostStep)):
        model = onnx.load_model_from_string(step.model)
        old = any(entry.version < 13 for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        for node in model.graph.node:
            if node.op_type != "Softmax" or (shape := shapes.get(node.input[0])) is None:
                return None
            axis = next((attribute.i for attribute in node.attribute), 1 if old else -1)
            if not old and math.prod(shape[axis:]) != shape[axis]:
                return None
            found[node.output[0]] = node.input[0], math.prod(shape[axis:])
    return found


def native_section(config: DlaConfig, network: Network, image: Image) -> bytes:
    softmaxes, inputs = _softmaxes(network), [port.name for port in network.inputs]
    if softmaxes is None or len(image.jobs) != 1:
        return b""
    most, transfers = (1 << config.activation_bits - 1) - 1, []

    def transfer(port: int, address: int, softmax: int, bounds: Array, scale: float, index: Array) -> None:
        low, high = np.clip(np.rint(bounds / scale), -most - 1, most).astype(int).tolist()
        head = _TRANSFER.pack(port, address, index.size, softmax, low, high, scale)
        transfers.append(head + index.astype("<i4").tobytes() + bytes(index.size % 2 * 4))

    unbounded = np.array([-np.inf, np.inf])
    feeds = [step for step in network.steps if isinstance(step, Feed)]
    for feed, placement in zip(feeds, image.written, strict=True):
        view = feed.view
        if view.source not in inputs:
            return b""
        index, bounds = (
            np.append(view.index.ravel(), -1)[placement.index],
            np.array(view.grid.bounds) if view.grid else unbounded,
        )
        transfer(
            inputs.index(str(view.source)),
            placement.address,
            0,
            bounds,
            network.tensors[feed.target].scale,
            index,
        )

    fetches = {step.name: step.view for step in network.steps if isinstance(step, Fetch)}
    for number, port in enumerate(network.outputs):
        name, view = port.name, fetches.get(port.name)
        if (
            view
            and isinstance(view.source, str)
            and np.array_equal(view.index.ravel(), np.arange(view.index.size))
        ):
            name = view.source
        name, softmax = softmaxes.get(name, (name, 0))
        if (view := fetches.get(name)) is None or isinstance(view.source, str):
            return b""
        placement = next(each for each in image.read if each.tensor == view.source)
        transfer(
            number,
            placement.address,
            softmax,
            unbounded,
            network.tensors[view.source].scale,
            placement.index.ravel()[view.index],
        )

    counts = len(inputs), len(feeds), len(network.outputs)
    head = _HEADER.pack(
        config.fingerprint, image.memory_bytes, image.jobs[0].address, *counts, sum(image.jobs[0].estimates)
    )
    sizes = b"".join(struct.pack("<Q", math.prod(port.shape)) for port in network.inputs)
    return b"".join([head, sizes, *transfers])

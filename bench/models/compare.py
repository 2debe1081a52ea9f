"""Hold a model's Verilog to the reference, and the reference to onnxruntime."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.sw.device import open_device
from kiwicha.sw.dla import Program, Result, Runner, compile_model
from kiwicha.sw.net.onnx import FloatModel
from kiwicha.sw.net.quantize import snr_db

from .from_c import Recorder, check_from_c
from .random_graphs import random_graph
from .random_qonnx import constants_of, random_qonnx, run_node

# 16-bit weights leave so little noise that a wrong tap or edge shows, and tiny buffers force tiling.
PRECISE = DlaConfig(
    vector_size=8, pes=8, weight_bits=16, data_bits=128, stream_kib=4, filter_kib=4, xbar_words=32
)


def float_outputs(model: onnx.ModelProto, frames: np.ndarray) -> dict[str, np.ndarray]:
    """What onnxruntime gives for each frame of a model with one input."""
    constants = {tensor.name for tensor in model.graph.initializer}
    name, session = (
        next(value.name for value in model.graph.input if value.name not in constants),
        FloatModel(model),
    )
    results = [session({name: frame[None]}) for frame in frames]
    return {key: np.concatenate([result[key] for result in results]) for key in results[0]}


def through_file(program: Program) -> tuple[Program, bytes]:
    """The program as it opens after saving, and its file."""
    with tempfile.TemporaryDirectory() as folder:
        program.save(path := Path(folder) / "saved.program")
        try:
            return Program.load(path), path.read_bytes()
        except InputError as error:
            raise AssertionError(f"a sound program does not open: {error}") from None


def run_both(
    program: Program, frames: Any, *, accept_loss: bool = False, profile: bool = True, **memory: Any
) -> Result:
    """The Verilog's result, which must equal the reference's bit for bit.

    The Verilog runs the program from its saved file. So does the C library, unless the host has nodes.
    """
    loaded, file = through_file(program)
    memory = {"memory_bytes": program.memory_bytes, "memory": "ideal", **memory}
    with open_device(DlaCore, program.config, **memory) as device:
        result = Runner(loaded, record := Recorder(device), accept_loss=accept_loss).run(
            frames, profile=profile
        )
    if set(program.host_ops) <= {"Softmax"}:
        # To judge a batch the C library may run jobs again, and it cannot weigh the harm of saturation.
        plain = not (
            accept_loss
            or program.batch > 1
            or any(layer.saturated for layer in result.layers)
            or program.config.activation_bits == 8
        )
        check_from_c(program, file, frames, record, result.outputs, judged=plain)
    expected = Runner(program, "reference", accept_loss=accept_loss).run(frames)
    assert result.beyond_frames == expected.beyond_frames
    for name, values in expected.outputs.items():
        assert np.array_equal(result.outputs[name], values, equal_nan=True), f"the Verilog's {name} differs"
    assert [layer.saturated for layer in result.layers] == [layer.saturated for layer in expected.layers]
    return result


def check_random_graph(seed: int) -> None:
    model, frames = random_graph(seed)
    config, least_db = (PRECISE, 40) if seed % 2 else (DlaConfig(), 25)
    program = compile_model(model, frames, config=config)
    run_both(program, frames[:1], stall=0.3 * (seed % 3), seed=seed)
    outputs = Runner(program, "reference").run(frames).outputs
    for name, truth in float_outputs(model, frames).items():
        assert outputs[name].shape == truth.shape, (
            f"{name} has shape {outputs[name].shape}, not {truth.shape}"
        )
        assert (snr := snr_db(truth, outputs[name])) >= least_db, (
            f"{name} is only {snr:.1f} dB above its error"
        )


@contextlib.contextmanager
def warnings_logged() -> Iterator[list[str]]:
    """Collects Kiwicha's warnings."""
    messages, logger, disabled = list[str](), logging.getLogger("kiwicha"), logging.root.manager.disable

    def keep(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    logging.disable(logging.NOTSET)
    logger.addFilter(keep)
    try:
        yield messages
    finally:
        logger.removeFilter(keep)
        logging.disable(disabled)


def worst_channel_db(truth: np.ndarray, result: np.ndarray, *, shares: bool = False) -> float:
    """The least SNR along axis 1, of the part that varies. Errors of binary32's own size do not count.

    For a Softmax's `shares`, that is the size of an error in their sum of 1.
    """
    truth, result = (
        np.moveaxis(each, 1, 0).reshape(each.shape[1], -1).astype(float) for each in (truth, result)
    )
    rounding = 5e-7 * (1 if shares else np.abs(truth))
    errors = np.sqrt(np.mean(np.maximum(np.abs(result - truth) - rounding, 0) ** 2, axis=1))
    magnitudes = np.abs(truth).max(axis=1)
    sizes = np.where(truth.std(axis=1) > 1e-6 * magnitudes, truth.std(axis=1), magnitudes)
    with np.errstate(divide="ignore"):
        return float((20 * np.log10(np.where(sizes > 0, sizes, sizes.max() or 1) / errors)).min())


def check_unlike_graph(seed: int) -> str:
    """For channels, offsets and frames of very unlike size: every channel must be right. Gives the cure."""
    model, frames = random_graph(seed, unlike=True)
    program = through_file(compile_model(model, frames))[0]
    outputs = Runner(program, "reference").run(frames).outputs
    for name, truth in float_outputs(model, frames).items():
        shares = any(node.op_type == "Softmax" and name in node.output for node in model.graph.node)
        worst = worst_channel_db(truth, outputs[name], shares=shares)
        assert worst >= 12, f"a channel of {name} is only {worst:.1f} dB above its error"
    layers = program._network.layers
    wide = any(layer.ops == ("low bytes",) for layer in layers)
    # The host runs some operators in any case, so see what it runs with no cure.
    moved = (
        bool(program.host_ops)
        and program.host_share != compile_model(model, frames, accept_loss=True).host_share
    )
    if moved and not layers:
        return "all on the host"
    return {(0, 0): "none", (1, 0): "wide weights", (0, 1): "the host", (1, 1): "both"}[wide, moved]


def check_qonnx_graph(seed: int, config: DlaConfig | None = None, *, verilog: bool = True) -> Program:
    """With scales that are powers of two, every value must be the `qonnx` package's."""
    model, frames, truth = random_qonnx(seed)
    program = compile_model(model, config=config)
    result = (
        run_both(program, frames, stall=0.3 * (seed % 2), seed=seed)
        if verilog
        else Runner(program, "reference").run(frames)
    )
    for name, values in result.outputs.items():
        assert np.array_equal(values, truth[name]), f"{(values != truth[name]).mean():.1%} of {name} differs"
    return program


def check_other_scales(seed: int) -> str:
    """With any scales, the first levels that differ from the `qonnx` package's must lie on an edge."""
    model, frames, truth = random_qonnx(seed, powers_of_two=False)
    last, constants = model.graph.output[0].name, constants_of(model)
    quantisers = [node for node in model.graph.node if node.domain and node.input[0] not in constants]
    model.graph.output.extend(
        onnx.ValueInfoProto(name=node.output[0]) for node in quantisers if node.output[0] != last
    )
    outputs = Runner(compile_model(model), "reference").run(frames).outputs
    for node in quantisers:
        name, argument = node.output[0], truth[node.input[0]]
        if (differing := outputs[name] != truth[name]).any():
            # A sum's rounding is a share of its largest terms, however small the sum.
            for sign in (-1, 1):
                nudged = truth | {node.input[0]: argument + sign * np.float32(2e-6) * np.abs(argument).max()}
                run_node(model, node, nudged)
                differing &= outputs[name] != nudged[name]
            assert not differing.any(), f"{name} differs away from an edge"
            return "an edge that binary32 decides"
    assert np.allclose(outputs[last], truth[last], 0, 2e-6 * np.abs(truth[last]).max()), (
        "its last sums differ"
    )
    return "all levels equal"

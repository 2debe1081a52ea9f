"""Hold a model's Verilog to the reference, and the reference to onnxruntime."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from kiwicha.hw.config import InputError
from kiwicha.hw.dla import DlaConfig, DlaCore
from kiwicha.sw.device import open_device
from kiwicha.sw.dla import Program, Result, Runner, compile_model
from kiwicha.sw.graph import FloatModel
from kiwicha.sw.quantize import snr_db

from .from_c import Recorder, check_from_c
from .random_graphs import random_graph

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


def run_both(program: Program, frames: Any, **memory: Any) -> Result:
    """The Verilog's result, which must equal the reference's bit for bit.

    The Verilog runs the program from its saved file. So does the C library, unless the host has nodes.
    """
    loaded, file = through_file(program)
    memory.setdefault("memory_bytes", program.memory_bytes)
    with open_device(DlaCore, program.config, **memory) as device:
        result = Runner(loaded, record := Recorder(device)).run(frames)
    if set(program.host_ops) <= {"Softmax"}:
        check_from_c(program, file, frames, record, result.outputs)
    expected = Runner(program, "reference").run(frames)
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

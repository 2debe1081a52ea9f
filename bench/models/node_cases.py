"""ONNX's own node tests on the Verilog, with weights turned into initializers."""

import logging
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from kiwicha.hw.config import InputError
from kiwicha.sw.dla import compile_model
from kiwicha.sw.net.onnx import FloatModel
from kiwicha.sw.net.onnx.functions import CURVED
from kiwicha.sw.net.onnx.importer import FORMS

from .compare import run_both

CLAIMED = {*FORMS, *CURVED, "QLinearConv", "QLinearMatMul", "Attention", "Einsum", "Where"}
_ALL_INPUTS_VARY = {"Add", "Sub", "Mul", "Sum", "Mean", "Concat", "Attention", "Einsum"}
TOLERANCE = 0.02
"""Of the largest expected magnitude. Integers may be one step off."""


def _arrays(case: Any, model: onnx.ModelProto) -> tuple[list[Any], list[Any]]:
    if case.data_sets:
        groups = case.data_sets[0]
    else:
        folder = Path(case.model_dir, "test_data_set_0")
        counts = {"input": len(model.graph.input), "output": len(model.graph.output)}
        groups = [
            [onnx.load_tensor(folder / f"{kind}_{at}.pb") for at in range(n)] for kind, n in counts.items()
        ]
    inputs, outputs = (
        [
            numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)
            for item in group
        ]
        for group in groups
    )
    return inputs, outputs


def _run(case: Any, model: onnx.ModelProto, op: str) -> str:
    """Where the case ran: "core", "host" or "refused". A wrong answer raises."""
    inputs, expected = _arrays(case, model)
    names, varying = [value.name for value in model.graph.input], len(inputs) if op in _ALL_INPUTS_VARY else 1
    model.graph.initializer.extend(map(numpy_helper.from_array, inputs[varying:], names[varying:]))
    del model.graph.input[varying:]
    frames = dict(zip(names[:varying], inputs, strict=False))
    try:
        program = compile_model(model, frames)
        outputs = run_both(program, frames).outputs
    except InputError:
        return "refused"
    attributes = {attribute.name: attribute.i for attribute in model.graph.node[0].attribute}
    if attributes.get("ceil_mode") and attributes.get("count_include_pad"):
        # Here ONNX's reference differs from onnxruntime and PyTorch, which we follow.
        expected = list(FloatModel(model)(frames).values())
    for value, truth in zip(model.graph.output, expected, strict=True):
        result = outputs[value.name]
        assert (result.shape, result.dtype) == (truth.shape, truth.dtype), (
            f"{case.name} gives {result.shape} of {result.dtype}"
        )
        if truth.dtype.kind in "fiub":
            finite = np.abs(truth[np.isfinite(truth)].astype(float))
            allowed = TOLERANCE * finite.max(initial=0) if truth.dtype.kind == "f" else 1
            assert np.allclose(result.astype(float), truth.astype(float), 0, allowed, True), (
                f"{case.name} is wrong"
            )
    return "host" if program.host_ops else "core"


def run_node_cases(operators: Collection[str] = CLAIMED) -> dict[str, Counter[str]]:
    """For each operator, how many of its cases ran where."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    tally = defaultdict[str, Counter[str]](Counter)
    logging.disable(logging.WARNING)
    try:
        for case in cases:
            model = onnx.ModelProto()
            model.CopyFrom(case.model or onnx.load(Path(case.model_dir, "model.onnx")))
            tensors = all(
                value.type.HasField("tensor_type") for value in (*model.graph.input, *model.graph.output)
            )
            # Dropout in training mode draws numbers that only ONNX's own generator would.
            op = model.graph.node[0].op_type if len(model.graph.node) == 1 else ""
            if op in operators and tensors and "training_dropout" not in case.name:
                tally[op][_run(case, model, op)] += 1
    finally:
        logging.disable(logging.NOTSET)
    return dict(sorted(tally.items()))

"""Run float models, or parts of them, in onnxruntime."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

# onnx writes newer file versions than onnxruntime reads, and they add nothing that we use.
_NEWEST_IR = 10
LONGEST_LOOP_SECONDS = 20
"""That one run of a model with a Loop may take."""
# Among each operator's inputs: the activations' zero point, the weights, and theirs.
_INTEGER_PRODUCTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (2, 3, 5)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, 1, 3)),
}


class FloatModel:
    """A model in onnxruntime, exactly as written, giving the named tensors (by default its outputs)."""

    def __init__(
        self, model: onnx.ModelProto, tensors: Sequence[str] = (), *, source: str = "the model"
    ) -> None:
        self._source = source
        self._loops = _has_loop(model.graph.node) or any(_has_loop(each.node) for each in model.functions)
        exposed = onnx.ModelProto()
        exposed.CopyFrom(model)
        exposed.ir_version = min(max(model.ir_version, 4), _NEWEST_IR)
        self._tensors = list(dict.fromkeys(tensors or [output.name for output in model.graph.output]))
        # Declared shapes are often stale or tied to one batch size; onnxruntime works them out.
        del exposed.graph.output[:], exposed.graph.value_info[:]
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._tensors)
        _make_products_exact(exposed.graph)
        _expand_attention_masks(exposed.graph)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        try:
            self._session = onnxruntime.InferenceSession(
                exposed.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no narrower base
            ops = ", ".join(list(dict.fromkeys(node.op_type for node in model.graph.node))[:12])
            raise InputError(f"onnxruntime cannot load {source} ({ops}): {_one_line(error)}") from None

    def __call__(self, feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        if not self._loops:
            return self._run(feeds, options)
        # In a thread of its own, a Loop that never ends leaves this one free for the clock and for Ctrl-C.
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(self._run, feeds, options).result(LONGEST_LOOP_SECONDS)
            except TimeoutError:
                raise InputError(
                    f"{self._source} has a Loop that had not ended after {LONGEST_LOOP_SECONDS} s; "
                    "export it with a trip count"
                ) from None
            finally:
                options.terminate = True

    def _run(self, feeds: Mapping[str, NDArray[Any]], options: Any) -> dict[str, NDArray[Any]]:
        try:
            results: Any = self._session.run(self._tensors, dict(feeds), options)
        except Exception as error:
            raise InputError(f"onnxruntime cannot run {self._source}: {_one_line(error)}") from None
        return dict(zip(self._tensors, results, strict=True))


def _has_loop(nodes: Iterable[onnx.NodeProto]) -> bool:
    return any(
        node.op_type == "Loop" or any(_has_loop(attribute.g.node) for attribute in node.attribute)
        for node in nodes
    )


def _make_products_exact(graph: onnx.GraphProto) -> None:
    """Give unsigned activations unsigned weights of the same value.

    On an x86 processor without VNNI, onnxruntime sums products of unlike signs in 16 bits, which saturate.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    unsigned = {name for name, tensor in constants.items() if tensor.data_type == onnx.TensorProto.UINT8}
    unsigned |= {node.output[-1] for node in graph.node if node.op_type == "DynamicQuantizeLinear"}
    signed = {name for name, tensor in constants.items() if tensor.data_type == onnx.TensorProto.INT8}
    for node in graph.node:
        if node.op_type not in _INTEGER_PRODUCTS or len(node.input) <= max(_INTEGER_PRODUCTS[node.op_type]):
            continue
        activations, *weights = _INTEGER_PRODUCTS[node.op_type]
        if node.input[activations] in unsigned and all(node.input[at] in signed for at in weights):
            for at in weights:
                values = onnx.numpy_helper.to_array(constants[node.input[at]]).view(np.uint8) ^ 0x80
                node.input[at] = f"kiwicha:unsigned:{len(graph.initializer)}"
                graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), node.input[at]))


def _expand_attention_masks(graph: onnx.GraphProto) -> None:
    """Give each mask a row for every query. ONNX lets one row serve them all, but onnxruntime does not."""
    make = onnx.helper.make_node
    for at, node in reversed(list(enumerate(graph.node))):
        if (node.op_type, node.domain) != ("Attention", "") or not any(node.input[3:4]):
            continue
        one, rows, shape, mask = (f"kiwicha:{role}:{at}" for role in ("one", "rows", "shape", "mask"))
        given, node.input[3] = node.input[3], mask
        for each in (
            make("Expand", [given, shape], [mask]),
            make("Concat", [rows, one], [shape], axis=0),
            make("Shape", node.input[:1], [rows], start=-2, end=-1),
            make("Constant", [], [one], value_ints=[1]),
        ):
            graph.node.insert(at, each)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def submodel(
    parent: onnx.ModelProto,
    nodes: Iterable[onnx.NodeProto],
    inputs: Mapping[str, np.dtype[Any]],
    outputs: Iterable[str],
    constants: Mapping[str, NDArray[Any]],
) -> onnx.ModelProto:
    """Some nodes of `parent` as a model of their own, with those `constants` that they use."""
    helper, nodes, outputs = onnx.helper, list(nodes), list(outputs)
    used = {name for node in nodes for name in tensors_read(node)}.union(outputs)
    graph = helper.make_graph(
        nodes,
        "part",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(kind), None)
            for name, kind in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [onnx.numpy_helper.from_array(constants[name], name) for name in sorted(used) if name in constants],
    )
    return helper.make_model(
        graph, opset_imports=parent.opset_import, functions=parent.functions, ir_version=_NEWEST_IR
    )


def tensors_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, then what its bodies (those of If, Loop and Scan) read from outside."""
    names = list(node.input)
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            body = attribute.g
            own = {"", *(value.name for value in (*body.input, *body.initializer))}
            own.update(name for inner in body.node for name in inner.output)
            read = [name for inner in body.node for name in tensors_read(inner)]
            names += [name for name in (*read, *(value.name for value in body.output)) if name not in own]
    return names

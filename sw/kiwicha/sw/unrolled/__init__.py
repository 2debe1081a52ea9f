"""A network as fixed logic: from an ONNX or QONNX model to a pipeline that takes a frame a cycle."""

from .network import UnrolledLayer, UnrolledNetwork, UnrolledRun
from .ports import Port, PortTensor
from .unrolling import unroll

__all__ = ["Port", "PortTensor", "UnrolledLayer", "UnrolledNetwork", "UnrolledRun", "unroll"]

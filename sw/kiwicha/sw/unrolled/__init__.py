"""A network as fixed logic: from an ONNX or QONNX model to a pipeline that takes a frame a cycle."""

from .network import UnrolledNetwork
from .unrolling import unroll

__all__ = ["UnrolledNetwork", "unroll"]

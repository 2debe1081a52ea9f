"""ONNX and QONNX files: reading them, fixing their shapes, and finding what their nodes compute."""

from .graph import Graph
from .reader import parse_model, read_graph, read_model
from .runtime import FloatModel

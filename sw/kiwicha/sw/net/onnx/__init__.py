"""The ONNX reader that the cores share, and the graph that it gives."""

from .graph import Graph, Node, Port
from .reader import parse_model, read_graph, read_model
from .runtime import FloatModel

"""Other names for parts of `kiwicha.hw.pipeline`."""

from ..pipeline import adder_tree, delay, named, reduce_tree, register, saturate, tree_latency  # noqa: F401

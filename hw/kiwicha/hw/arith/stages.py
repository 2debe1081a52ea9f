"""Other names for parts of `kiwicha.hw.pipeline`."""

from ..pipeline import Pipeline, Stages, Timed  # noqa: F401

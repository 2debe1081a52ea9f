"""Another name for `kiwicha.hw.pipeline.Elastic`."""

from ..pipeline import Elastic

__all__ = ["Elastic"]

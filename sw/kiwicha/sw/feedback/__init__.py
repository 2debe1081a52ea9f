"""The `feedback` core's settings, its numpy reference and its driver."""

from .driver import FeedbackDriver
from .reference import FeedbackReference, Transition, power_values, window_features
from .settings import FeedbackSettings, quantize_for_feedback

__all__ = [
    "FeedbackDriver",
    "FeedbackReference",
    "FeedbackSettings",
    "Transition",
    "power_values",
    "quantize_for_feedback",
    "window_features",
]

"""The `feedback` core's settings, its numpy reference and its driver."""

from .driver import FeedbackDriver
from .modulator import ModulatorReference
from .reference import FeedbackReference, Transition, power_values, window_features
from .settings import FeedbackSettings, quantize_for_feedback
from .slow_memory import SlowMemoryReference

__all__ = [
    "FeedbackDriver",
    "FeedbackReference",
    "FeedbackSettings",
    "ModulatorReference",
    "SlowMemoryReference",
    "Transition",
    "power_values",
    "quantize_for_feedback",
    "window_features",
]

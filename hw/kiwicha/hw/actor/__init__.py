"""A dense policy in fixed point with a fixed latency, alone and inside a beam feedback loop."""

from .actor import Actor
from .config import ActorConfig, FeedbackConfig
from .core import ActorCore
from .detector import Detector
from .features import Features
from .feedback import FeedbackCore
from .modulator import Modulator
from .policy_port import POLICY_PORT, PolicyPort
from .slow_memory import SlowMemory

__all__ = [
    "POLICY_PORT",
    "Actor",
    "ActorConfig",
    "ActorCore",
    "Detector",
    "Features",
    "FeedbackConfig",
    "FeedbackCore",
    "Modulator",
    "PolicyPort",
    "SlowMemory",
]

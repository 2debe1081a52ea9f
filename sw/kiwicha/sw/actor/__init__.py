"""Policies for the `actor` core: import, quantisation, the reference and the driver.

`kiwicha.sw.actor.onnx_import.read_onnx` reads ONNX files; it needs the `actor` extra. Some names of
`kiwicha.sw.feedback` and `kiwicha.sw.learning` can be imported from here too.
"""

import importlib
from typing import TYPE_CHECKING

from .driver import ActorDriver
from .image import policy_image, policy_writes
from .policy import Policy
from .quantized import QuantizedPolicy
from .quantizer import quantize_policy
from .run import PolicyRun, run_policy
from .stored import StoredPolicy

if TYPE_CHECKING:
    from ..feedback import (
        FeedbackDriver,
        FeedbackReference,
        FeedbackSettings,
        Transition,
        power_values,
        quantize_for_feedback,
        window_features,
    )
    from ..learning import (
        Agent,
        Controller,
        DdpgSettings,
        PolicyServer,
        Training,
        mean_return,
        play_remote,
        train_policy,
    )

__all__ = [
    "ActorDriver",
    "Agent",
    "Controller",
    "DdpgSettings",
    "FeedbackDriver",
    "FeedbackReference",
    "FeedbackSettings",
    "Policy",
    "PolicyRun",
    "PolicyServer",
    "QuantizedPolicy",
    "StoredPolicy",
    "Training",
    "Transition",
    "mean_return",
    "play_remote",
    "policy_image",
    "policy_writes",
    "power_values",
    "quantize_for_feedback",
    "quantize_policy",
    "run_policy",
    "train_policy",
    "window_features",
]


def __getattr__(name: str) -> object:
    # Both packages import this one, so they can only be imported once it is whole.
    for package in ("..feedback", "..learning") if name in __all__ else ():
        if hasattr(module := importlib.import_module(package, __name__), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

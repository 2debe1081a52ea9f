"""Policies for the `actor` core: import, quantisation, the reference and the driver.

`kiwicha.sw.actor.onnx_import.read_onnx` reads ONNX files; it needs the `actor` extra.
"""

from .driver import ActorDriver
from .guard import quantize_policy
from .image import policy_image, policy_writes
from .policy import Policy
from .quantized import QuantizedPolicy
from .run import PolicyRun, run_policy
from .stored import StoredPolicy

__all__ = [
    "ActorDriver",
    "Policy",
    "QuantizedPolicy",
    "StoredPolicy",
    "policy_image",
    "policy_writes",
    "quantize_policy",
    "run_policy",
]

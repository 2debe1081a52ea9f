"""The form of LSTM, GRU and RNN."""

import numpy as np

from ..ops import Cell, Op, Recurrence
from .reading import NoFormError, Reading

_USUAL = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu")
_BIAS, _LENGTHS, _STATES, _PEEPHOLES = 3, 4, 5, 7
"""Places among the node's inputs."""


def _activations(r: Reading, directions: int) -> list[tuple[str, ...]]:
    usual = _USUAL[r.node.op]
    names = [name.decode().title() for name in r.get("activations", ())] or usual * directions
    if odd := [name for name in names if name not in _ACTIVATIONS]:
        raise NoFormError(f"its activation {odd[0]} is none of {', '.join(_ACTIVATIONS)}")
    return [tuple(names[at * len(usual) :][: len(usual)]) for at in range(directions)]


def recurrence(r: Reading) -> Op:
    if np.any(r.constant(_LENGTHS, r.shape[0]) != r.shape[0]):
        raise NoFormError("some of its sequences end early")
    if r.get("clip") is not None or r.get("input_forget") or r.finite(_PEEPHOLES, 0).any():
        raise NoFormError("it clips its gates, couples them, or has peepholes")
    backwards = _BACKWARDS[r.get("direction", "forward")]
    directions, rows, size = r.finite(2).shape
    weights, state_weights = (r.finite(at).reshape(directions, rows // size, size, -1) for at in (1, 2))
    biases = np.broadcast_to(r.finite(_BIAS, 0), (directions, 2 * rows)).reshape(directions, 2, -1, size)
    cells = zip(
        weights,
        biases[:, 0],
        state_weights,
        biases[:, 1],
        _activations(r, directions),
        backwards,
        strict=True,
    )
    states = 2 if r.node.op == "LSTM" else 1
    initial = (*r.node.inputs, *[""] * _PEEPHOLES)[_STATES : _STATES + states]
    results = (*r.used_outputs, "", "")[: 1 + states]
    return r.make(
        Recurrence,
        0,
        *(_STATES + at for at, name in enumerate(initial) if name),
        output=next(filter(None, results)),
        kind=r.node.op,
        cells=tuple(Cell(*fields) for fields in cells),
        initial=initial,
        results=results,
        resets_product=bool(r.get("linear_before_reset")),
    )


FORMS = dict.fromkeys(_USUAL, recurrence)

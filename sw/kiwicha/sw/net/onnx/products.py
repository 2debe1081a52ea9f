"""Write Attention, Einsum and a Gemm of two tensors as MatMul and its usual company."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ..arithmetic import Array
from ..node import Node
from .spelling import Speller

Shapes = Mapping[str, tuple[int, ...]]
Types = Mapping[str, np.dtype[Any]]
_MASK, _PAST, _LENGTHS = 3, 4, 6
"""Places among the inputs of an Attention."""
_SCORES = 3
"""And among its outputs."""


def _sizes(*sizes: int) -> Array:
    return np.array(sizes, np.int64)


def _out_of_reach(node: Node, queries: int, keys: int, past: int) -> Array:
    """For each query, the keys that a causal mask or a window hides."""
    ahead = np.arange(keys) - past - np.arange(queries)[:, None]
    left, right = (node.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if node.attributes.get("is_causal") else right
    return ((right >= 0) & (ahead > right)) | ((left >= 0) & (-ahead > left))


def _attention(node: Node, shapes: Shapes, dtypes: Types, constants: dict[str, Array]) -> list[Node]:
    s, get, number = Speller(node, constants), node.attributes.get, dtypes[node.outputs[0]].type
    inputs, outputs = (*node.inputs, *[""] * _LENGTHS), (*node.outputs, *[""] * _SCORES)
    flat, (batch, *_, queries, _) = len(shapes[inputs[0]]) == 3, shapes[inputs[0]]
    heads = node.attributes["q_num_heads"] if flat else shapes[inputs[0]][1]
    shared = node.attributes["kv_num_heads"] if flat else shapes[inputs[1]][1]
    size = shapes[inputs[0]][-1] // (heads if flat else 1)
    past = shapes[inputs[_PAST]][2] if inputs[_PAST] else 0
    keys, mask = past + shapes[inputs[1]][-2], inputs[_MASK]
    if inputs[_LENGTHS] or (mask and shapes[mask][-1:] != (keys,)):
        return []

    def by_head(name: str, count: int) -> str:
        if not flat:
            return name
        return s(
            "Transpose", s("Reshape", name, _sizes(batch, shapes[name][1], count, -1)), perm=[0, 2, 1, 3]
        )

    further = list[Node]()

    def give(at: int, name: str) -> None:
        """As one of the outputs after the first, if the node has it."""
        if outputs[at]:
            copy = Speller(dataclasses.replace(node, outputs=(outputs[at],)), constants)
            copy("Identity", name)
            further.extend(copy.finish())

    def for_each_head(at: int) -> str:
        """The keys or the values."""
        name = by_head(inputs[at], shared)
        if past:
            name = s("Concat", inputs[_PAST + at - 1], name, axis=2)
        give(at, name)
        return name if shared == heads else s("Gather", name, np.arange(heads) // (heads // shared), axis=1)

    q, k, v = by_head(inputs[0], heads), for_each_head(1), for_each_head(2)
    scaled = s("Mul", q, number(get("scale", size**-0.5)))
    raw, cap = s("MatMul", scaled, s("Transpose", k, perm=[0, 1, 3, 2])), number(get("softcap", 0))
    scores = capped = s("Mul", s("Tanh", s("Div", raw, cap)), cap) if cap else raw
    if mask and dtypes[mask].kind == "b":
        scores = s("Where", mask, scores, number(-np.inf))
    elif mask:
        scores = s("Add", scores, mask)
    if (hidden := _out_of_reach(node, queries, keys, past)).any():
        scores = s("Where", hidden, number(-np.inf), scores)
    shares = s("Softmax", scores, axis=-1)
    if mask or hidden.all(axis=1).any():
        shares = s("Where", s("IsNaN", shares), number(0), shares)
    give(_SCORES, (raw, capped, scores, shares)[get("qk_matmul_output_mode", 0)])
    result = s("MatMul", shares, v)
    if flat:
        s("Reshape", s("Transpose", result, perm=[0, 2, 1, 3]), _sizes(batch, queries, -1))
    return [*s.finish(), *further]


def _terms(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """A letter for each axis of the inputs and of the result. Digits stand for the axes of an ellipsis."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms, digits = given.split(","), ""
    for at, (term, rank) in enumerate(zip(terms, ranks, strict=True)):
        own = "9876543210"[10 - (rank - len(term.replace("...", ""))) :]
        terms[at], digits = term.replace("...", own), max(digits, own, key=len)
    if not arrow:
        result = "..." + "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
    return terms, result.replace("...", digits)


def _einsum(node: Node, shapes: Shapes, constants: dict[str, Array]) -> list[Node]:
    """Of two operands, in which each letter names one axis of at least two of the three tensors."""
    if len(node.inputs) != 2:
        return []
    s, names = Speller(node, constants), list(node.inputs)
    terms, result = _terms(node.attributes["equation"], [len(shapes[name]) for name in names])
    if names[0] in constants:
        names, terms = names[::-1], terms[::-1]
    (left, right), every = terms, "".join(terms) + result
    sizes = [dict(zip(term, shapes[name], strict=True)) for term, name in zip(terms, names, strict=True)]
    if any(len(set(term)) < len(term) for term in terms) or any(every.count(each) < 2 for each in every):
        return []
    stacked = [each for each in result if each in left and each in right]
    rows, columns = ([each for each in result if each not in term] for term in (right, left))
    inner = [each for each in left if each not in result]
    if any(sizes[0][each] != sizes[1][each] for each in inner):
        return []

    def matrices(at: int, first: list[str], second: list[str]) -> str:
        order = [terms[at].index(each) for each in (*stacked, *first, *second)]
        moved = names[at] if order == sorted(order) else s("Transpose", names[at], perm=order)
        groups = (*([each] for each in stacked), first, second)
        return s(
            "Reshape", moved, _sizes(*(math.prod(sizes[at][each] for each in group) for group in groups))
        )

    made, size = [*stacked, *rows, *columns], dict(zip(result, shapes[node.outputs[0]], strict=True))
    product = s("MatMul", matrices(0, rows, inner), matrices(1, inner, columns))
    product = s("Reshape", product, _sizes(*(size[each] for each in made)))
    if made != list(result):
        s("Transpose", product, perm=[made.index(each) for each in result])
    return s.finish()


def _gemm(node: Node, dtype: np.dtype[Any], constants: dict[str, Array]) -> list[Node]:
    if any(name in constants for name in node.inputs[:2]):
        return []
    s, get = Speller(node, constants), node.attributes.get

    def times(name: str, factor: float) -> str:
        return name if factor == 1 else s("Mul", name, dtype.type(factor))

    pairs = zip(node.inputs, ("transA", "transB"), strict=False)
    product = s("MatMul", *(s("Transpose", name) if get(turned) else name for name, turned in pairs))
    product = times(product, get("alpha", 1))
    if any(node.inputs[2:]):
        s("Add", product, times(node.inputs[2], get("beta", 1)))
    return s.finish()


def spell_products(
    nodes: Iterable[Node],
    shapes: Shapes,
    dtypes: Types,
    constants: dict[str, Array],
    varying: Collection[str],
) -> Iterator[Node]:
    """The nodes, with those written out that can be. Adds to `constants`."""
    for node in nodes:
        spelled, dtype = list[Node](), dtypes.get(node.outputs[0])
        fixed = not any(name in varying or 0 in shapes[name] for name in node.inputs if name)
        if fixed and dtype is not None and dtype.kind == "f":
            match node.op:
                case "Attention":
                    spelled = _attention(node, shapes, dtypes, constants)
                case "Einsum":
                    spelled = _einsum(node, shapes, constants)
                case "Gemm":
                    spelled = _gemm(node, dtype, constants)
        yield from spelled or [node]

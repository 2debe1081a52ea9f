"""Tiny modules with each way of writing attention, norms and recurrence in PyTorch.

`python bench/models/torch_forms.py FOLDER` writes each as `NAME-EXPORTER.onnx`. An input called `mask` is
1 (or true) for a token and 0 for padding. It needs torch and onnxscript.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

TOKENS, WIDTH, HEADS = 6, 8, 2
_FUTURE = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
_MASKS = {"mask": torch.ones(1, TOKENS), "bool": torch.ones(1, TOKENS, dtype=torch.bool)}


class Form(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*self.parts, *inputs)


def _heads(attend: Callable[..., Tensor]) -> Form:
    """Around a function of queries, keys and values, each as (batch, head, token, channel)."""

    def function(project: nn.Module, x: Tensor, *mask: Tensor) -> Tensor:
        q, k, v = project(x).view(1, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4).unbind()
        return attend(q, k, v, *(each[:, None, None] for each in mask)).transpose(1, 2).flatten(2)

    return Form(function, nn.Linear(WIDTH, 3 * WIDTH))


def _written(masked: Callable[..., Tensor]) -> Form:
    return _heads(lambda q, k, v, *mask: masked(q @ k.transpose(-1, -2) / 2, *mask).softmax(-1) @ v)


def _einsum(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return torch.einsum("bhij,bhjd->bhid", (torch.einsum("bhid,bhjd->bhij", q, k) / 2).softmax(-1), v)


def _grouped(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(q, k[:, :1], v[:, :1], enable_gqa=True)


def _multihead(attend: Callable[..., tuple[Tensor, ...]]) -> Form:
    return Form(lambda *all_: attend(*all_)[0], nn.MultiheadAttention(WIDTH, HEADS, batch_first=True))


def _encoder(function: Callable[..., Tensor], **options: bool) -> Form:
    return Form(function, nn.TransformerEncoderLayer(WIDTH, HEADS, WIDTH, batch_first=True, **options))


def _after_dense(function: Callable[..., Tensor]) -> Form:
    return Form(lambda dense, x, *mask: function(dense(x), *mask), nn.Linear(WIDTH, WIDTH))


def _cell(kind: type[nn.RNNCellBase]) -> Form:
    def function(cell: nn.Module, x: Tensor) -> Tensor:
        state = cell(x[:, 0])
        for step in range(1, TOKENS):
            state = cell(x[:, step], state)
        return state[0] if isinstance(state, tuple) else state

    return Form(function, kind(WIDTH, WIDTH))


def _last_states(layer: nn.Module, x: Tensor) -> Tensor:
    states = layer(x)[1]
    states = states[0] if isinstance(states, tuple) else states
    return torch.cat([states[-2], states[-1]], 1)


def forms() -> dict[str, tuple[nn.Module, str]]:
    """Each module, with the kind of its mask if it has one."""
    attend, both = functional.scaled_dot_product_attention, {"bidirectional": True, "batch_first": True}
    return {
        "multihead": (_multihead(lambda m, x: m(x, x, x)), ""),
        "multihead-padded": (_multihead(lambda m, x, mask: m(x, x, x, key_padding_mask=~mask)), "bool"),
        "encoder-padded": (_encoder(lambda m, x, mask: m(x, src_key_padding_mask=mask == 0)), "mask"),
        "encoder-causal": (_encoder(lambda m, x: m(x, _FUTURE, is_causal=True), norm_first=True), ""),
        "sdpa-causal": (_heads(lambda q, k, v: attend(q, k, v, is_causal=True)), ""),
        "sdpa-padded": (_heads(attend), "bool"),
        "sdpa-grouped": (_heads(_grouped), ""),
        "filled": (_written(lambda s, mask: s.masked_fill(mask == 0, -1e9)), "mask"),
        "filled-causal": (_written(lambda s: s.masked_fill(_FUTURE, -torch.inf)), ""),
        "filled-twice": (_written(lambda s, mask: s.masked_fill(_FUTURE | ~mask, -torch.inf)), "bool"),
        "where": (_written(lambda s, mask: torch.where(mask, s, torch.finfo(s.dtype).min)), "bool"),
        "added": (_written(lambda s, mask: s + (1 - mask) * -10000), "mask"),
        "einsum": (_heads(_einsum), ""),
        "rms": (Form(lambda d, norm, x: norm(d(x)), nn.Linear(WIDTH, WIDTH), nn.RMSNorm(WIDTH, 1e-6)), ""),
        "rms-written": (_after_dense(lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()), ""),
        "unit-length": (_after_dense(lambda x: functional.normalize(x, dim=-1)), ""),
        "masked-mean": (
            _after_dense(lambda x, mask: (x * mask[..., None]).sum(1) / mask.sum(1, True).clamp(min=1)),
            "bool",
        ),
        "lstm": (Form(lambda m, x: m(x)[0], nn.LSTM(WIDTH, 5, 2, **both)), ""),
        "gru": (Form(_last_states, nn.GRU(WIDTH, 5, 2, **both)), ""),
        "rnn": (Form(lambda m, x: m(x)[0], nn.RNN(WIDTH, 5, nonlinearity="relu", batch_first=True)), ""),
        "lstm-cell": (_cell(nn.LSTMCell), ""),
        "gru-cell": (_cell(nn.GRUCell), ""),
    }


# From opset 23, dynamo writes ONNX's own Attention and RMSNormalization.
EXPORTERS = {
    "torchscript": {"dynamo": False},
    "dynamo": {"dynamo": True},
    "opset23": {"dynamo": True, "opset_version": 23},
}
_REFUSED = {("sdpa-grouped", "torchscript"), ("rms", "torchscript")}
"""By PyTorch 2.13 itself."""
_OWN_OPERATORS = ("sdpa-causal", "sdpa-padded", "sdpa-grouped", "encoder-padded", "rms")


def _strip(path: Path) -> None:
    """Leave out the exporter's notes on each node, which hold stack traces and are most of the file."""
    model = onnx.load(path)
    graph = model.graph
    for part in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    graph.ClearField("value_info")
    onnx.save(model, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name, (module, mask) in forms().items():
        inputs = {"x": torch.randn(1, TOKENS, WIDTH)} | ({"mask": _MASKS[mask]} if mask else {})
        for exporter, options in EXPORTERS.items():
            if (exporter == "opset23" and name not in _OWN_OPERATORS) or (name, exporter) in _REFUSED:
                continue
            path = folder / f"{name}-{exporter}.onnx"
            names = {"input_names": list(inputs), "external_data": False, "verbose": False}
            torch.onnx.export(module.eval(), tuple(inputs.values()), path, **names, **options)
            _strip(path)


if __name__ == "__main__":
    main()

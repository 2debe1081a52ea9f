"""A GRU, a particle transformer and a CNN with a non-local block, trained briefly on synthetic data.

`python bench/models/torch_networks.py FOLDER` writes each through both of PyTorch's exporters, as
`FOLDER/NAME-EXPORTER/float.onnx`, with 96 fresh frames in `samples.npz`. It needs torch and onnxscript.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

Batch = tuple[dict[str, Tensor], Tensor]
"""A network's inputs by name, and each frame's class."""
_CLASSES, _STEPS, _FRAMES = 4, 60, 96


class Gru(nn.Module):
    """Tells the pitch of a noisy oscillation, from 24 samples of 5 sensors."""

    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(5, 48, num_layers=2, batch_first=True), nn.Linear(48, _CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.gru(x)[0][:, -1])

    @staticmethod
    def batch(count: int) -> Batch:
        classes = torch.randint(_CLASSES, (count,))
        pitch = 0.3 + 0.25 * (classes + torch.rand(count))
        phase = pitch[:, None, None] * torch.arange(24)[:, None] + 6.3 * torch.rand(count, 1, 5)
        return {"x": (0.5 + torch.rand(count, 1, 5)) * phase.sin() + 0.3 * torch.randn(count, 24, 5)}, classes


class ParticleBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), nn.MultiheadAttention(width, heads, batch_first=True)
        wide = 2 * width
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, wide), nn.GELU(), nn.Linear(wide, width)
        )

    def forward(self, x: Tensor, padding: Tensor, bias: Tensor) -> Tensor:
        y = self.norm(x)
        x = x + self.attention(y, y, y, key_padding_mask=padding, attn_mask=bias)[0]
        return x + self.mlp(x)


class ParticleTransformer(nn.Module):
    """Counts the prongs of a jet of up to 24 particles. Features of each pair bias the attention."""

    def __init__(self, width: int = 32, heads: int = 4) -> None:
        super().__init__()
        self.embed = nn.Linear(4, width)
        self.pair = nn.Sequential(nn.Conv2d(2, 16, 1), nn.GELU(), nn.Conv2d(16, heads, 1))
        self.blocks = nn.ModuleList(ParticleBlock(width, heads) for _ in range(2))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, _CLASSES)

    def forward(self, x: Tensor, pairs: Tensor, mask: Tensor) -> Tensor:
        """`mask` is 1 for a particle, and 0 for padding."""
        padding = torch.zeros_like(mask).masked_fill(mask == 0, -torch.inf)
        bias, x = self.pair(pairs).flatten(0, 1), self.embed(x)
        for block in self.blocks:
            x = block(x, padding, bias)
        return self.head((self.norm(x) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    @staticmethod
    def batch(count: int) -> Batch:
        classes = torch.randint(_CLASSES, (count,))
        prong = (torch.arange(24) % (classes[:, None] + 1))[..., None].expand(-1, -1, 2)
        place = torch.randn(count, _CLASSES, 2).gather(1, prong) + 0.1 * torch.randn(count, 24, 2)
        momentum = torch.randn(count, 24)
        mask = (torch.arange(24) < torch.randint(6, 25, (count, 1))).float()
        x = torch.cat([place, momentum[..., None], place.norm(dim=2, keepdim=True)], 2) * mask[..., None]
        apart = (torch.cdist(place, place) + 0.05).log()
        pairs = torch.stack([apart, apart + torch.minimum(momentum[:, None], momentum[..., None])], 1)
        pairs = pairs * mask[:, None, None] * mask[:, None, :, None]
        return {"x": x, "pairs": pairs, "mask": mask}, classes


class NonLocal(nn.Module):
    """Counts the spots in an image. Each pixel of the middle layer attends to all the others."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
            *(nn.Conv2d(16, width, 3, stride=2, padding=1), nn.BatchNorm2d(width), nn.ReLU()),
        )
        self.theta, self.phi, self.g = (nn.Conv2d(width, width // 2, 1) for _ in range(3))
        self.back = nn.Sequential(nn.Conv2d(width // 2, width, 1), nn.BatchNorm2d(width))
        self.tail = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU())
        self.head = nn.Linear(width, _CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        theta, phi, g = (each(x).flatten(2) for each in (self.theta, self.phi, self.g))
        y = torch.bmm(torch.bmm(theta.transpose(1, 2), phi).softmax(-1), g.transpose(1, 2))
        x = x + self.back(y.transpose(1, 2).unflatten(2, x.shape[2:]))
        return self.head(self.tail(x).mean((2, 3)))

    @staticmethod
    def batch(count: int) -> Batch:
        classes = torch.randint(_CLASSES, (count,))
        rows, columns = ((torch.arange(16) - 16 * torch.rand(count, _CLASSES, 1)) ** 2 for _ in range(2))
        spots = (-(rows[..., None] + columns[:, :, None]) / 3).exp()
        shown = (torch.arange(_CLASSES) <= classes[:, None])[..., None, None]
        return {"x": (spots * shown).sum(1, keepdim=True) + 0.1 * torch.randn(count, 1, 16, 16)}, classes


NETWORKS = {"gru": Gru, "particle-transformer": ParticleTransformer, "non-local": NonLocal}
EXPORTERS = ("torchscript", "dynamo")


def trained(name: str) -> nn.Module:
    torch.manual_seed(0)
    network = NETWORKS[name]()
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    for _ in range(_STEPS):
        inputs, classes = network.batch(32)
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(**inputs), classes).backward()
        optimizer.step()
    return network.eval()


def export(network: nn.Module, frames: dict[str, Tensor], folder: Path, exporter: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    one = tuple(values[:1] for values in frames.values())
    options = {"dynamo": exporter == "dynamo", "external_data": False, "verbose": False}
    torch.onnx.export(network, one, folder / "float.onnx", input_names=list(frames), **options)
    np.savez(folder / "samples.npz", **{name: values.numpy() for name, values in frames.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name, kind in NETWORKS.items():
        network, (frames, _) = trained(name), kind.batch(_FRAMES)
        for exporter in EXPORTERS:
            export(network, frames, folder / f"{name}-{exporter}", exporter)


if __name__ == "__main__":
    main()

"""Emit `dla`, and classify handwritten digits on that Verilog, through the command line."""

import sys
from pathlib import Path

import numpy as np
from dla.train_digits import MODEL, digits

from kiwicha.cli.main import main

FOLDER = Path("build/digits")


def kiwicha(*arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    print("\n$ kiwicha", *words, flush=True)
    if status := main(words):
        sys.exit(status)


images, labels = digits(held_out=True)
FOLDER.mkdir(parents=True, exist_ok=True)
np.save(FOLDER / "calibration.npy", digits(held_out=False)[0][:200])
np.save(FOLDER / "images.npy", images)

kiwicha("verilog", "dla", "-o", "build")
files = ["--calibration", FOLDER / "calibration.npy", "--input", FOLDER / "images.npy"]
files += ["--output", FOLDER / "odds.npz"]
kiwicha("dla", "run", MODEL.resolve().relative_to(Path.cwd()), *files, "--memory", "dram")

answers = np.load(FOLDER / "odds.npz")["odds"].argmax(axis=1)
shown = np.linspace(0, len(images) - 1, 6, dtype=int)
print()
for row in range(8):
    rows = ("".join(2 * " .:*#"[round(4 * pixel)] for pixel in images[at, 0, row]) for at in shown)
    print("  ".join(rows).rstrip())
print("  ".join(f"reads {answers[at]}".center(16) for at in shown).rstrip())
right = int((answers == labels).sum())
print(f"\nThe Verilog read {right} of {len(labels)} digits right. It was trained on none of them.")
sys.exit(right < 0.95 * len(labels))

"""Read input files: arrays, or images in the layout that a model's input has."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kiwicha.hw.config import InputError

from ...files import PathLike, read_arrays
from ..network import Array
from .frames import Wanted

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def _read_image(path: PathLike, port: Wanted) -> Array:
    """One frame, from 0 for black to 1 for white."""
    from PIL import Image, ImageOps

    shape = port.shape or ()
    axis = next((axis for axis in (1, -1) if len(shape) == 4 and shape[axis] in (1, 3)), None)
    if axis is None:
        raise InputError(
            f"{path} is an image, and the input {port.name!r} of shape {shape} is not; give an .npy file"
        )
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode in ("I", "F") or image.mode.startswith("I;16"):
                pixels = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
            else:
                pixels = np.asarray(image.convert("L" if shape[axis] == 1 else "RGB"), np.float32) / 255
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None
    pixels = np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], shape[axis] or 1))
    return np.moveaxis(pixels[None], -1, axis)


def read_inputs(
    paths: Sequence[PathLike], ports: Sequence[Wanted], pixel_range: Sequence[float] | None
) -> dict[str, Array]:
    """The arrays of one `.npy` or `.npz` file, or one frame for each image file."""
    if not all(Path(path).suffix.lower() in _SUFFIXES for path in paths):
        if len(paths) > 1:
            raise InputError("give one .npy or .npz file, or else only image files")
        return read_arrays(paths[0])
    frames = [_read_image(path, ports[0]) for path in paths]
    if odd := [path for path, frame in zip(paths, frames, strict=True) if frame.shape != frames[0].shape]:
        raise InputError(f"{odd[0]} and {paths[0]} differ in size; resize them, or run them apart")
    dtype = np.dtype(ports[0].dtype)
    if pixel_range is None:
        pixel_range = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (0, 1)
        logging.getLogger("kiwicha").warning(
            "taking pixels from %s for black to %s for white; if the model wants otherwise, "
            "give --pixel-range",
            *pixel_range,
        )
    values = pixel_range[0] + np.concatenate(frames) * (pixel_range[1] - pixel_range[0])
    return {"": values if dtype.kind == "f" else np.rint(values)}

"""Read input files: arrays, or images in the layout that a model's input has."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kiwicha.hw.config import InputError

from ..files import PathLike
from ..inputs import read_input
from .arithmetic import Array
from .frames import Wanted

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = {
    *(".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".tga"),
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
}


def _pixels(path: PathLike, image: "Image", channels: int) -> Array:
    """One page as (height, width, channel), from 0 for black to 1 for white."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        pixels = np.asarray(image, np.float32) / (1 if image.mode == "F" else 65535)
    elif image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise InputError(
            f"{path} is partly transparent, and the model takes no alpha channel; "
            "save it on the background that the model expects"
        )
    else:
        pixels = np.asarray(image.convert("L" if channels == 1 else "RGB"), np.float32) / 255
    return np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], channels))


def _read_image(path: PathLike, port: Wanted) -> Array:
    """A frame for each page."""
    from PIL import Image, ImageOps, ImageSequence

    shape = port.shape or ()
    axis = next((axis for axis in (1, -1) if len(shape) == 4 and shape[axis] in (1, 3)), None)
    if axis is None:
        raise InputError(
            f"{path} is an image, and the input {port.name!r} of shape {shape} is not; give an .npy file"
        )
    try:
        with Image.open(path) as opened:
            # A camera's JPEG may hold previews and depth maps as further pages.
            pages = [opened] if opened.format == "MPO" else ImageSequence.Iterator(opened)
            frames = [_pixels(path, ImageOps.exif_transpose(page), shape[axis] or 1) for page in pages]
    except InputError:
        raise
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from None
    if len({frame.shape for frame in frames}) > 1:
        raise InputError(f"the pages of {path} differ in size; save them apart")
    return np.moveaxis(np.stack(frames), -1, axis)


def read_inputs(
    paths: Sequence[PathLike], ports: Sequence[Wanted], pixel_range: Sequence[float] | None
) -> dict[str, Array]:
    """The arrays of one file of numbers, or a frame for each page of some image files."""
    if not all(Path(path).suffix.lower() in _SUFFIXES for path in paths):
        if len(paths) > 1:
            raise InputError("give one .npy, .npz, CSV or HDF5 file, or else only image files")
        return read_input(paths[0], {port.name: port.shape and port.shape[1:] for port in ports})
    frames = [_read_image(path, ports[0]) for path in paths]
    if odd := [
        path for path, frame in zip(paths, frames, strict=True) if frame.shape[1:] != frames[0].shape[1:]
    ]:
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

"""Read arrays and text as users save them."""

import re
import zipfile
import zlib
from tokenize import TokenError
from typing import Any

import numpy as np
import webencodings
from numpy.typing import NDArray

from kiwicha.hw.config import InputError

from .writing import PathLike

MAX_ARRAY_FILE_BYTES = 8 << 30


def decode_text(raw: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8, or what a byte-order mark says. Lines end in `\\n`.

    A byte that is not UTF-8, as in an accent of an older code page, becomes U+FFFD.
    """
    text, _ = webencodings.decode(raw, webencodings.UTF8, errors="replace")
    return re.sub(r"\r*\n|\r", "\n", text).replace("\x1a", "")


def first_bytes(path: PathLike, most: int) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None


def _member(archive: Any, name: str, skip_objects: bool) -> NDArray[Any]:
    try:
        return np.asarray(archive[name])
    except ValueError as error:
        if skip_objects and "allow_pickle" in str(error):
            return np.empty(0, object)
        raise


def read_arrays(path: PathLike, *, skip_objects: bool = False) -> dict[str, NDArray[Any]]:
    """The arrays of an `.npz` file by name, or that of an `.npy` file under the name ``""``.

    Nothing is unpickled. With `skip_objects`, an archive's arrays of objects come back empty.
    """
    try:
        if not zipfile.is_zipfile(path):
            # Mapping checks the header against the file's size before anything is allocated.
            return {"": np.array(np.lib.format.open_memmap(path, mode="r"))}
        with np.load(path, allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_ARRAY_FILE_BYTES:
                raise InputError(f"{path} unpacks to more than 8 GiB; split it")
            return {name: _member(archive, name, skip_objects) for name in archive.files}
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a whole .npy or .npz file of numbers ({error}); save it again with numpy.save"
        ) from None

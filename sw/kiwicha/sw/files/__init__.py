"""Every file that Kiwicha reads or writes passes through here.

Kiwicha replaces only a file that the user named (`atomic_write`), or one that it wrote itself and that has
not changed since (`side_file`, `write_generated`, `kept_folder`).
"""

from .claims import claim, claimed_throughout, growing_file
from .private import forget_secret, read_secret, secret_path, store_secret
from .reading import MAX_ARRAY_FILE_BYTES, decode_text, first_bytes, read_arrays
from .unnamed import kept_folder, named_or_side_file, side_file, write_generated
from .writing import (
    PathLike,
    atomic_write,
    check_writable,
    is_special,
    protecting,
    whole_record,
    write_arrays,
)

"""Keep LiteX from taking over the process's log, output and working folder."""

import contextlib
import io
import logging
import re
import sys
from collections.abc import Iterator

from litex.soc.integration.soc import SoCError


@contextlib.contextmanager
def quiet_litex() -> Iterator[None]:
    """Inside, LiteX prints nothing, and its errors become `OSError` with what it logged."""
    root, said = logging.getLogger(), io.StringIO()
    # With a handler in place, LiteX installs none of its own.
    handler = logging.StreamHandler(said)
    handler.setLevel(logging.ERROR)
    root.addHandler(handler)
    errors = sys.stderr
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.chdir("."):
            yield
    except SoCError:
        plain = re.sub(r"\x1b\[[\d;]*m", "", said.getvalue()).strip()
        raise OSError(f"LiteX refused the SoC: {plain}") from None
    finally:
        # To raise its error, LiteX removes standard error.
        sys.stderr = errors
        root.removeHandler(handler)

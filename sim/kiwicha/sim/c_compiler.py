"""The C compiler, for the libraries that Python loads."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import Any


def compile_c(folder: Path, *arguments: Any) -> str:
    """Run the compiler in `folder`, and give what it printed."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        command = [*compiler, "-std=c99", *arguments]
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    except FileNotFoundError:
        raise OSError(f"{compiler[0]} is missing; install a C compiler, or name one in CC") from None
    except subprocess.CalledProcessError as error:
        raise OSError(f"{compiler[0]} could not build the library: {error.stderr[-2000:]}") from None

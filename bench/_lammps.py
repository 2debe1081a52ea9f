"""LAMMPS from conda-forge, for the benchmarks and for `make lammps`.

`python bench/_lammps.py COMMAND...` installs it for this user, and runs a command that can import `lammps`.
"""

import os
import subprocess
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

from kiwicha.sim.toolchain import install

_PACKAGE = "lammps * cpu*nompi*"
PREFIX = Path(os.environ.get("KIWICHA_LAMMPS") or platformdirs.user_data_path("kiwicha") / "lammps")


def provide() -> Path:
    """The program `lmp`."""
    PREFIX.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{PREFIX}.lock"):
        if not (PREFIX / "bin/lmp").exists():
            install(_PACKAGE, PREFIX)
        # The environment's other packages are for its own Python, so the module gets a folder to itself.
        if not (link := PREFIX / "module/lammps").exists():
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(next(PREFIX.glob("lib/python*/site-packages/lammps")))
    return PREFIX / "bin/lmp"


if __name__ == "__main__":
    provide()
    for name, folder in (("PYTHONPATH", "module"), ("LD_LIBRARY_PATH", "lib")):
        os.environ[name] = os.pathsep.join(filter(None, [str(PREFIX / folder), os.environ.get(name)]))
    sys.exit(subprocess.run(sys.argv[1:]).returncode if sys.argv[1:] else 0)

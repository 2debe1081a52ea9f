"""Have LAMMPS and GROMACS write this folder's files, and note what they compute for them in `truth.json`.

    python tests/cli/written/make.py PATH/TO/lmp PATH/TO/gmx

The files here are from LAMMPS 22 Jul 2025 and GROMACS 2026.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
LMP, GMX = sys.argv[1:]
truth = {}

LIKE = "pair_coeff 1 1 1 1\npair_coeff 2 2 0.5 0.88"
PAIRS = "--pair 1 1 1 1 --pair 2 2 0.5 0.88"
DIGITS = "modify format float %.12g"
CHARGED = "set type 1 charge 0.5\nset type 2 charge -0.5"
SPHERES = "set type 1 diameter 1.1\nset type 2 diameter 0.8\nset type * density 2"
TILTED = "change_box all triclinic xy final 0.4 xz final -0.3 yz final 0.2 remap units box"
CHAIN = "bond_style zero\nbond_coeff *\n" + "\n".join(
    f"create_bonds single/bond 1 {a} {a + 1}" for a in range(1, 6)
)


def lammps(name, write, options="", *, style="atomic", first="", then="", pair=LIKE, units="lj", z="-1 1"):
    """Eight hot atoms that have left their box. The truth is the energy, and x after ten more steps."""
    dt = {"lj": 0.004, "real": 0.1, "metal": 2e-5}[units]
    lattice = "sq 0.6" if "dimension 2" in first else "sc 0.55" if units == "lj" else "sc 1.22"
    room = "bond/types 1 extra/bond/per/atom 2 extra/special/per/atom 9" if "bond_" in then else ""
    script = f"""
        units {units}\n{first}\natom_style {style}\natom_modify map array\nlattice {lattice}
        region box block -1 1 -1 1 {z}
        create_box 2 box {room}
        create_atoms 1 box\nset atom 2*3 type 2\nset atom 4 type 2
        {"" if style in ("sphere", "ellipsoid") else "mass 1 1.5" + chr(10) + "mass 2 2.5"}
        pair_style lj/cut 2.5\n{pair}\n{then}
        velocity all create {dict(lj=2, real=1000, metal=2e4)[units]} 7 mom no
        neigh_modify every 1 delay 0 check no\nfix move all nve\ntimestep {dt}
        thermo_modify norm no\nrun 300
        {write.replace("FILE", str(HERE / name))}
        run 0\nprint "energy $(pe:%.12g)"
        run 10\nwrite_dump all custom end id xu yu zu {DIGITS} sort id
    """
    with tempfile.TemporaryDirectory() as scratch:
        ran = subprocess.run([LMP, "-log", "none"], input=script, text=True, capture_output=True, cwd=scratch)
        assert not ran.returncode, (name, ran.stdout[-500:])
        end = np.loadtxt(f"{scratch}/end", skiprows=9)[:, 1:]
    energy = float(re.search(r"^energy (\S+)", ran.stdout, re.MULTILINE)[1])
    truth[name] = {"options": f"--cutoff 2.5 {options}", "energy": energy}
    if not name.startswith(("chain", "still")):
        truth[name] |= {"dt": dt, "x": end[:, 0].round(7).tolist()}


def dump(columns):
    options = "format float %.12g units yes time yes"
    return f"dump d all custom 2 FILE {columns}\ndump_modify d {options}\nrun 2\nundump d"


DATA = "write_data FILE"
lammps("atomic.data", DATA)
lammps("cross.data", DATA + " pair ij", pair=LIKE + "\npair_coeff 1 2 1.5 0.8 2")
lammps("nocoeff.data", DATA + " nocoeff", PAIRS)
lammps("real.data", DATA, units="real")
lammps("metal.data", DATA, units="metal")
lammps("tilted.data", DATA, then=TILTED)
lammps("labels.data", DATA + " types labels", then="labelmap atom 1 Big 2 Small")
lammps("full.data", DATA, "--coulomb none", style="full", then=CHARGED)
lammps("sphere.data", DATA, style="sphere", then=SPHERES)
lammps("ellipsoid.data", DATA, style="ellipsoid", then="set type * mass 1.7")
lammps("dipole.data", DATA, "--coulomb none", style="dipole", then="set type 1 dipole/random 5 1")
lammps("hybrid.data", DATA, "--coulomb none", style="hybrid sphere charge", then=f"{SPHERES}\n{CHARGED}")
lammps("molecules.data", DATA, style="hybrid molecular sphere", then=SPHERES + "\nset atom 1*3 mol 9")
lammps("chain.data", DATA, style="molecular", then=CHAIN + "\nspecial_bonds lj 0 0 0")
lammps("chain-1.data", DATA, "--bonds 1", style="bond", then=CHAIN + "\nspecial_bonds lj 0 1 1")
lammps("plane.data", DATA, "--open z", first="dimension 2", z="-0.5 0.5")
lammps("shrunk.data", DATA, "--open z", first="boundary p p s", z="-1 0.5")
MORSE = "pair_style morse 2.5\npair_coeff * * 1 5 1.1\npair_coeff 1 2 0.7 4 1.2 2"
lammps("morse.data", DATA + " pair ij", pair=MORSE)
BUCK = "pair_style buck 2.5\npair_coeff * * 1e6 0.08 3.5\npair_coeff 1 2 4e5 0.085 2 2.2"
lammps("buck.data", DATA + " pair ij", pair=BUCK)
EWALD = "\npair_modify table 0\nkspace_style ewald 1e-10"
IONS = BUCK.replace("buck", "buck/coul/long") + EWALD
lammps(
    "ions.data",
    DATA + " pair ij",
    style="charge",
    pair=IONS,
    then=f"{CHARGED}\nkspace_style none\n{TILTED}{EWALD}",
)
CHARMM = f"pair_style lj/charmm/coul/long 2 2.5\n{LIKE}{EWALD}"
lammps(
    "chain-charmm.data",
    DATA,
    "--switch 2",
    style="full",
    pair=CHARMM,
    then=f"set atom * charge -0.02\nset type 2 charge 0.03\n{CHAIN}",
    units="real",
)
ALL = "id type mass vx vy vz "
lammps("images.dump", dump(ALL + "x y z ix iy iz fx"), PAIRS)
lammps("scaled.dump", dump(ALL + "xs ys zs ix iy iz"), PAIRS, then=TILTED)
lammps("unwrapped.dump", dump(ALL + "xsu ysu zsu ix iy iz"), PAIRS, then=TILTED, units="real")
lammps("slab.dump", dump(ALL + "xu yu zu c_pe"), PAIRS, first="boundary p p m", then="compute pe all pe/atom")
lammps("plane.dump", dump("id type mass x y ix iy vx vy"), PAIRS, first="dimension 2", z="-0.5 0.5")
lammps("still-atom.dump", "write_dump all atom FILE modify format line '%d %d %.12g %.12g %.12g'", PAIRS)
NAMED = "--pair A A 1 1 --pair B B 0.5 0.88"
lammps("still-names.dump", f"write_dump all custom FILE element x y z {DIGITS} element A B", NAMED)
lammps("still-lammps.xyz", "write_dump all extxyz FILE modify element A B", NAMED)
lammps(
    "still.0.cfg",
    "write_dump all cfg " + str(HERE / "still.*.cfg") + f" mass type xs ys zs type {DIGITS}",
    PAIRS,
)
(HERE / "still.300.cfg").rename(HERE / "still.0.cfg")

# One file of two tables, in LAMMPS's two spacings.
(HERE / "morse.table").unlink(missing_ok=True)
TABLES = [
    f"pair_write 1 {b} 150 {how} 0.6 2.5 {HERE / 'morse.table'} 1-{b}" for b, how in ((1, "r"), (2, "rsq"))
]
lammps("still-table.data", "\n".join([*TABLES, DATA + " nocoeff"]), pair=MORSE.removesuffix(" 2"))
(HERE / "still-table.data").unlink()
del truth["still-table.data"]

# GROMACS: argon in a tilted box, in nm and kJ/mol.
with tempfile.TemporaryDirectory() as scratch:

    def gmx(command, answer=""):
        ran = subprocess.run(
            [GMX, *command.split()], input=answer, text=True, capture_output=True, cwd=scratch
        )
        assert not ran.returncode, ran.stderr[-1500:]

    places = (
        np.indices((2, 2, 2)).reshape(3, -1).T * 0.4 + np.random.default_rng(0).uniform(0, 0.04, (8, 3)) - 0.2
    )
    rows = [f"{n:5}AR      AR{n:5}{x:8.3f}{y:8.3f}{z:8.3f}" for n, (x, y, z) in enumerate(places, 1)]
    Path(scratch, "conf.gro").write_text("\n".join(["argon", "8", *rows, "2.6 2.6 2.6 0 0 0.5 0 0.3 0.4\n"]))
    Path(scratch, "topol.top").write_text(
        "[defaults]\n1 2\n[atomtypes]\nAR 18 39.948 0 A 0.34 0.996\n[moleculetype]\nAR 1\n"
        "[atoms]\n1 AR 1 AR AR 1 0\n[system]\nargon\n[molecules]\nAR 8\n"
    )
    Path(scratch, "grompp.mdp").write_text(
        "integrator=md-vv\nnsteps=10\ndt=0.005\nnstxout=10\nnstvout=10\nnstenergy=10\nnstcalcenergy=10\n"
        "rvdw=1\nrcoulomb=1\nvdw-modifier=none\ngen-vel=yes\ngen-temp=90\ngen-seed=1\ncomm-mode=none\n"
    )
    gmx("grompp -maxwarn 2")
    gmx("mdrun -nt 1")
    gmx("energy -o energy.xvg", "Potential\n")
    energies = np.loadtxt(f"{scratch}/energy.xvg", comments=("#", "@"))[:, 1]
    nm = "--cutoff 1 --sigma 0.34 --epsilon 0.996 --units gromacs"
    for name in ("frames.gro", "frames.pdb", "frames.g96"):
        gmx(f"trjconv -f traj.trr -s topol.tpr -o {name}", "0\n")
        shutil.copy(Path(scratch, name), HERE)
        # Three decimals of a nm move the energy by a few parts in a thousand.
        truth[name] = {"options": nm, "energy": energies[-1], "tolerance": 1e-4 if "g96" in name else 1e-2}

lines = (f" {json.dumps(name)}: {json.dumps(entry)}" for name, entry in truth.items())
(HERE / "truth.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

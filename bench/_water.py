"""Rigid SPC/E water in LAMMPS, with its own pairs or with the engine's."""

from typing import Any

import numpy as np

CUTOFF, EPSILON, SIGMA = 9.0, 0.1553, 3.166
PAIRS = {("1", "1"): (EPSILON, SIGMA), ("2", "2"): (0, 0)}
OWN = f"pair_style lj/cut/coul/long {CUTOFF}\npair_coeff * * 0 0\npair_coeff 1 1 {EPSILON} {SIGMA}\n"
MOVE = "fix hold all shake 1e-4 20 0 b 1 a 1\nfix move all nve\n"
_SPACING = 3.104  # for 1 g/cm^3


def water(side: int, commands: str, arguments: tuple[str, ...] = ("-log", "none")) -> Any:
    """A LAMMPS with `side` cubed molecules on a lattice, turned at random, which has then run `commands`."""
    from lammps import lammps
    from scipy.spatial.transform import Rotation

    count, half = side**3, np.radians(109.47) / 2
    shape = np.array([[0, 0, 0], [np.sin(half), np.cos(half), 0], [-np.sin(half), np.cos(half), 0]])
    centres = (np.indices((side,) * 3).reshape(3, -1).T + 0.5) * _SPACING
    turns = Rotation.random(count, np.random.default_rng(1)).as_matrix()
    positions = centres[:, None] + shape @ turns
    lmp = lammps(cmdargs=["-screen", "none", "-nocite", *arguments])
    lmp.commands_string(f"""
        units real
        atom_style full
        region box block 0 {side * _SPACING} 0 {side * _SPACING} 0 {side * _SPACING}
        create_box 2 box bond/types 1 angle/types 1 &
            extra/bond/per/atom 2 extra/angle/per/atom 1 extra/special/per/atom 2
        mass 1 15.9994
        mass 2 1.008
        bond_style zero
        bond_coeff 1 1.0
        angle_style zero
        angle_coeff 1 109.47
    """)
    lmp.create_atoms(3 * count, list(range(1, 3 * count + 1)), [1, 2, 2] * count, positions.ravel().tolist())
    for oxygen in range(1, 3 * count, 3):
        is_last = "yes" if oxygen == 3 * count - 2 else "no"
        lmp.commands_string(f"""
            create_bonds single/angle 1 {oxygen + 1} {oxygen} {oxygen + 2} special no
            create_bonds single/bond 1 {oxygen} {oxygen + 1} special no
            create_bonds single/bond 1 {oxygen} {oxygen + 2} special {is_last}
        """)
    lmp.commands_string(f"""
        set type 1 charge -0.8476
        set type 2 charge 0.4238
        velocity all create 300 1 loop geom
        timestep 2
        neigh_modify every 1 delay 0 check yes
        {commands}
    """)
    return lmp

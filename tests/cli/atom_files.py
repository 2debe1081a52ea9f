"""Small files of atoms, and a fixture's worth of command line. Most hold a pair at 1.5, whose energy is U."""

from tests.support import kiwicha

U = -0.3203365943
CUBE = 'Lattice="10 0 0 0 10 0 0 0 10"'
BOX = "0 10 xlo xhi\n0 10 ylo yhi\n0 10 zlo zhi\n"
ATOMS = "Atoms # atomic\n\n2 2 1.5 0 0\n1 1 0 0 0\n"


def xyz(*rows, comment="", columns=None):
    properties = f" Properties=species:S:1:pos:R:3:{columns}" if columns else ""
    return "\n".join([str(len(rows)), comment + properties, *rows, ""])


def data(*sections, title="", box=BOX, counts="2 atoms\n2 atom types"):
    return f"{title}\n\n{counts}\n{box}\n" + "\n".join(sections)


def dump(columns, *rows, box="pp pp pp\n0 10\n0 10\n0 10", count=None):
    head = f"ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n{count or len(rows)}\nITEM: BOX BOUNDS {box}"
    return "\n".join([head, f"ITEM: ATOMS {columns}", *rows, ""])


def gro(*xs, box="1 1 1", decimals=3, name="AR"):
    width = decimals + 5
    rows = [
        f"{at:5}{name:5}{name:>5}{at:5}" + "".join(f"{value:{width}.{decimals}f}" for value in (x, 0, 0))
        for at, x in enumerate(xs, 1)
    ]
    return "\n".join(["argon", str(len(xs)), *rows, box, ""])


def pdb(*xs, end="AR  "):
    line = "ATOM  {0:5} AR    AR A{0:4}    {1:8.3f}   0.000   0.000  1.00  0.00          {2}\n"
    return "".join(line.format(at, x, end) for at, x in enumerate(xs, 1))


def cryst(side=10, group="P 1"):
    return f"CRYST1{side:9.3f}{side:9.3f}{side:9.3f}  90.00  90.00  90.00 {group:11}   1\n"


def model(*xs):
    return f"MODEL        1\n{pdb(*xs)}ENDMDL\n"


def flying(title, mass=40):
    """The first atom has the speed 1, and is far from the other."""
    velocities = "Velocities\n\n1 1 0 0\n2 0 0 0\n"
    return data(f"Masses\n\n1 {mass}\n2 {mass}\n", ATOMS.replace("1.5 0 0", "5 5 5"), velocities, title=title)


FLYING = dump("id type x y z vx vy vz", "2 1 5 5 5 0 0 0", "1 1 0 0 0 1 0 0")
DIMER = xyz("Ar 0.5 0 0", "Kr 9 0 0", comment=CUBE)
WATER = data(
    "Atoms # molecular\n\n1 1 1 5 5 5\n2 1 2 6 5 5\n3 1 2 4.67 5.94 5\n",
    "Bonds\n\n1 1 1 2\n2 1 1 3\n",
    counts="3 atoms\n2 atom types\n2 bonds\n1 bond types",
)


class Commands:
    """`kiwicha lj` on the reference with a cutoff of 3, for a file that is first written into `folder`."""

    def __init__(self, folder):
        self.folder, self.output = folder, folder / "out.xyz"

    def file(self, name, content):
        if content is not None:
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name

    def forces(self, name, content, *options, verb="forces"):
        words = [word for each in options for word in (each.split() if isinstance(each, str) else [each])]
        path = self.file(name, content)
        return kiwicha("lj", verb, path, "--cutoff", 3, "--json", "--device", "reference", *words)

    def run(self, name, content, *options):
        return self.forces(name, content, "-o", self.output, "--steps 10", *options, verb="run")

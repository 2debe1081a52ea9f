"""Files of atoms. A reader uses each part of a file, knows that it has no bearing, or refuses it by name."""

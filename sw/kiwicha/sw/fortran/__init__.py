"""The source of the Fortran module. `kiwicha.sw.lj.c` writes it out with the C library."""

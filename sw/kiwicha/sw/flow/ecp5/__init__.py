"""All of the flow that is particular to Lattice's ECP5: its cells, its sites, nextpnr and the bitstream."""

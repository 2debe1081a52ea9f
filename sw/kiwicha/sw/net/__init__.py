"""The neutral form of a network, which every core is compiled from."""

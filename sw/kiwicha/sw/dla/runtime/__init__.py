"""Run a program: read its inputs, do the host's part of each frame, and drive the core."""

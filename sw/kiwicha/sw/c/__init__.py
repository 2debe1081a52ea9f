"""The transport that every core's C library shares."""

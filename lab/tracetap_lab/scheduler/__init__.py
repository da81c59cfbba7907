"""A model of an engine's scheduler, with no clock and no I/O. `engine` and `simulate` both run it."""

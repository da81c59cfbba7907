"""A model of an engine's scheduler, free of clocks and sockets. `engine` and `simulate` both run it."""

"""The recorder process: the only part of this package that does I/O."""

"""Fitting a profile to a capture or to a table of GPU measurements."""

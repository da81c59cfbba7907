"""Synthetic load with the statistics of a dataset, and none of its text or identifiers."""

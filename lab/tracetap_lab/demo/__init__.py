"""Invented traffic: `live` sends it through a real sidecar, and `simulated` writes an hour of it at once."""

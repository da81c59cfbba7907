"""Experiments on captured load, their reports, and the simulated engine."""

"""Datasets at rest: importers, cleaning, index, cards, export and tiers."""

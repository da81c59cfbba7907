"""Datasets: cleaning, cards, the index, exports and publishing."""

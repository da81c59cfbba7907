"""Which tensor-parallel size makes the most of a GPU budget, as the load rises."""

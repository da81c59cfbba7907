"""How many GPUs some traffic needs to meet an SLO."""

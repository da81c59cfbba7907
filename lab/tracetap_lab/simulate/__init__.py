"""Playing a workload through the scheduler in simulated time."""

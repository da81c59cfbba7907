"""Load that is made or modelled: replay, the simulator, calibration and the simulated engine."""

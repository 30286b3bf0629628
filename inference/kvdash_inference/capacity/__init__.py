"""Model shapes, the pool's layout, the device budget and the fit."""

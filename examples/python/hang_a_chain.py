"""Finds how a chain of springs hangs. Run it with the built spring_chain module on the PYTHONPATH."""

import sys

import numpy as np
import scipy.optimize
import spring_chain

WEIGHTS, STIFFNESS = 20, 50.0

found = scipy.optimize.minimize(spring_chain.energy_and_gradient, np.zeros(WEIGHTS), args=(STIFFNESS,), jac=True)
place = np.arange(1, WEIGHTS + 1)
parabola = -place * (WEIGHTS + 1 - place) / (2 * STIFFNESS)
error = np.abs(found.x - parabola).max()
print(f"after {found.nfev} calls the chain is within {error:.1e} of the exact parabola")
sys.exit(0 if error < 1e-4 else 1)

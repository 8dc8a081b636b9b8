"""Activations, skeletons, the exact kernel and the bounds on a finite network's distance from it."""

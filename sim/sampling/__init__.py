"""Random numbers, samplers of the empirical kernel, and its far tails."""

"""Sweeps: their configuration, cells, store, runner and clusters."""

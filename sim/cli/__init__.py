"""The `skelsim` command."""

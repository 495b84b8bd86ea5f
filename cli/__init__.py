"""The `vild` command."""

"""Dataset readers and the Beam jobs."""

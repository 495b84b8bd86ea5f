"""The contract between stages: records, columns, settings and the store. No Beam, no torch."""

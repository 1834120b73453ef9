"""Atomic writes, versioned records, weight files and run directories."""

"""Realism, control and diversity scores of a model on a dataset, and their report."""

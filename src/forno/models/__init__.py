"""Trained networks, with their files and their input and output conventions."""

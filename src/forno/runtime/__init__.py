"""Devices, random number generators and distributed processes."""

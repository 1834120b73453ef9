"""Editing of real images by GAN inversion."""

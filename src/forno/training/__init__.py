"""Training: one loop, a recipe for each GAN objective, and the auxiliary networks."""

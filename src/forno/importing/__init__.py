"""Convert the checkpoints of the MPG papers' authors."""

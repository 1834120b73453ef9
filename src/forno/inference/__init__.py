"""Generation, prediction, traversal and export with a trained model."""

"""Reading images and label tables, and the dataset format."""

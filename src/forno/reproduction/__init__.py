"""Training and scoring of every row in the tables of both MPG papers."""

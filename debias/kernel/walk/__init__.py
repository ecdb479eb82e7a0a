"""Scores by the walk, which moves each row down each tree. It suits any model and any batch."""

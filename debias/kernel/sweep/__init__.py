"""Scores by the sweep, which moves 512 rows past each split at once. It suits small trees."""

"""Runs one patch: its predictions, its gaps, and the explanation of a row."""

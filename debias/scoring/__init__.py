"""Scoring any number of rows: one function of a batch, and the ways of running it."""

"""Scores node by node, with the rows at each node as a list. It suits large trees and batches."""

"""The compiled loops of the pass over the training rows."""

"""The name by which pickles know a patched composite."""

from debias.composites import PatchedComposite

__all__ = ["PatchedComposite"]

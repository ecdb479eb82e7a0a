"""The name by which pickles know a patched composite."""

from debias.composites.model import PatchedComposite

__all__ = ["PatchedComposite"]

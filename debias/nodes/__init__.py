"""The common form of every model: node arrays, and the facts that an adapter reports with them."""

from debias.nodes.assembly import LinearLeaf, RawTree, assemble
from debias.nodes.facts import (
    Correction,
    Decision,
    Ensemble,
    Inputs,
    Label,
    Link,
    Origin,
    Outputs,
    Source,
    Training,
)
from debias.nodes.trees import ZERO_BAND, Array, MissingRule, Placement, Trees

__all__ = [
    "ZERO_BAND",
    "Array",
    "Correction",
    "Decision",
    "Ensemble",
    "Inputs",
    "Label",
    "LinearLeaf",
    "Link",
    "MissingRule",
    "Origin",
    "Outputs",
    "Placement",
    "RawTree",
    "Source",
    "Training",
    "Trees",
    "assemble",
]

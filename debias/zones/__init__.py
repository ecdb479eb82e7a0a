"""Zones: the values of a split for which training chose no side."""

from debias.zones.arrays import ZoneKind, Zones
from debias.zones.methods import METHODS, Method, Routing, check_method, routings
from debias.zones.ties import THRESHOLDS, Thresholds, find_ties, placements

__all__ = [
    "METHODS",
    "THRESHOLDS",
    "Method",
    "Routing",
    "Thresholds",
    "ZoneKind",
    "Zones",
    "check_method",
    "find_ties",
    "placements",
    "routings",
]

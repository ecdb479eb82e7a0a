"""Outputs that appear whole or not at all, from one run, and never in the place of an input."""

from debias.files.inputs import check_replaceable, files_of, hash_file
from debias.files.interrupts import check_interrupted, noting_interrupts
from debias.files.locks import locked
from debias.files.outputs import copy_access, replacing, whole_file

__all__ = [
    "check_interrupted",
    "check_replaceable",
    "copy_access",
    "files_of",
    "hash_file",
    "locked",
    "noting_interrupts",
    "replacing",
    "whole_file",
]

"""Export: a patched model as a file that a stock runtime loads unchanged."""

from debias.exporting.exporter import export
from debias.exporting.report import ExportReport

__all__ = ["ExportReport", "export"]

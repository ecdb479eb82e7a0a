"""Does a model have the bias, where, for whom, and how many decisions does it change?

`run` reads the rows once and shows each batch to one small tally for each section of the report.
The tallies' results are the JSON document, and every other form of the report is made from that.
"""

from debias.auditing.api import audit
from debias.auditing.report import AuditReport

__all__ = ["AuditReport", "audit"]

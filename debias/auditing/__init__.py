"""How much does an arbitrary choice still decide in a model, where, and for whom?

`subject` says what is compared with what. `run` reads the rows once, and shows each batch to a
tally for each section. Their results are the JSON report, from which `views` makes every other
form. `refits` is the separate check of how far two fits differ.
"""

from debias.auditing.api import audit
from debias.auditing.report import AuditReport

__all__ = ["AuditReport", "audit"]

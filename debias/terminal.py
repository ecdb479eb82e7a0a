"""Users' text on a terminal stays text."""

import re
import sys

# Control characters, and the marks that reorder or hide what surrounds them.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """One line, with every character that a terminal would act on spelled out."""
    return _ACTIVE.sub(lambda found: ascii(found.group())[1:-1], str(text))


def say(message: object) -> None:
    """Tell the user something on standard error, which leaves standard output to results."""
    print(printable(message), file=sys.stderr, flush=True)

"""What a report is made of. The page and the terminal both draw from these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Text:
    text: str
    role: Literal["body", "note", "heading", "command"] = "body"


@dataclass(frozen=True)
class Status:
    """A cell whose colour repeats what it says."""

    text: str

    @property
    def tone(self) -> str:
        tones = {"pass": "good", "better": "good", "fail": "bad", "worse": "bad"}
        outcomes = ("affected", "unaffected", "undetermined", "void")
        return self.text if self.text in outcomes else tones.get(self.text, "neutral")

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str | Status]]
    align: str  # a letter a column: "l" or "r", or "c" for code that may break anywhere
    is_wide: bool = False  # for a phone


@dataclass(frozen=True)
class Histogram:
    edges: Sequence[float]
    counts: Sequence[int]
    axis: str


@dataclass(frozen=True)
class Bars:
    labels: Sequence[str]
    shares: Sequence[float]
    axis: str


@dataclass(frozen=True)
class Intervals:
    labels: Sequence[str]
    rates: Sequence[float]
    intervals: Sequence[Sequence[float]]
    is_small: Sequence[bool]
    overall: float | None
    axis: str


Chart: TypeAlias = Histogram | Bars | Intervals
Block: TypeAlias = Text | Table | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    sentence: str
    scope: str
    sections: Sequence[Section]
    # Only the page shows the rest.
    title: str = ""
    subject: str = ""
    date: str = ""
    introduction: str = ""
    outcome: str = ""  # of one audit
    figures: Sequence[tuple[str, str, str]] = ()  # a name, a value and a detail

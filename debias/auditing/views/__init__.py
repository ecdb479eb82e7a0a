"""The report for people: as text and as a page, both made from its JSON document."""

"""One small tally for each section of the report. Each is shown every batch once."""

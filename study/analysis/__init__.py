"""Statistics and verdicts, as data. Draws nothing."""

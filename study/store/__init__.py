"""The study folder: its records, checkpoints, migrations and tidy tables."""

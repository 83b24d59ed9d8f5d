"""Prepares a study, runs it, and brings its views up to date."""

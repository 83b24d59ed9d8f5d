"""Sentences, tables, figures and the page. Reads the tidy tables only, and never torch."""

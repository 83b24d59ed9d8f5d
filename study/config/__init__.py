"""A study's settings: their schema, where they come from, and how they vary."""

"""Predictions from a kept model, for tables and images."""

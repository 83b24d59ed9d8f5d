"""Texts to classify, and characters to predict."""

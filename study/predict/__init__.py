"""Predicts for new data with a study's model: from the command line, Python or MLflow."""

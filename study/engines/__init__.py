"""What carries a fit out. Knows nothing of test sets, MLflow or Optuna."""

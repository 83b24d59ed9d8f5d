"""One stack of trainings in, plain outcomes out. Knows nothing of MLflow or Optuna."""

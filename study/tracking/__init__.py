"""The MLflow mirror: a view of the study folder that can be rebuilt at any time."""

import os

# MLflow reads this when it is imported.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

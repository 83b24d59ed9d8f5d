"""What the commands `run` and `ui` do: prepare a study, train it, and update its views.

A view is anything that is rebuilt from a study's records: the CSV files, the report, the MLflow
runs, optuna.db and the models to deploy. The driver is the process that the user started.
"""

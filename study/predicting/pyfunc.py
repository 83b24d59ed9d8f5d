"""The MLflow loader under its first name, so that the first release's saved models still load."""

from study.predict.pyfunc import _load_pyfunc

__all__ = ["_load_pyfunc"]

"""An import path of the first release. The MLmodel files of its kept models name it."""

from study.predict.pyfunc import _load_pyfunc

__all__ = ["_load_pyfunc"]

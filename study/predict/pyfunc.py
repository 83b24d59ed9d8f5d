"""The loader that a model's MLmodel file names, for `mlflow.pyfunc.load_model`."""

from pathlib import Path
from typing import Any

from datamodules.core.errors import InputError
from study.predict.frames import classify, segment
from study.predict.model import predict_values
from study.predict.serving import BadRequest, images_of, leave_inputs_to_the_model
from study.saved_models.pool import Pool


class PyfuncModel:
    """A deployed model or a single saved one, behind the `predict` method that MLflow calls."""

    def __init__(self, folder: Path) -> None:
        self.pool = Pool.in_folder(folder)

    def predict(self, data: Any, params: Any = None) -> Any:
        """Predict for a DataFrame, for images as bytes or paths, or for a datamodule's array."""
        try:
            return self._predict(data)
        except InputError as error:
            raise BadRequest(str(error)) from None

    def _predict(self, data: Any) -> Any:
        pool = self.pool
        if not pool.card.size:
            return predict_values(pool, data, reading={})
        images = images_of(data)
        if pool.card.info.task == "segmentation":
            return [segment(pool.members[0], image) for image in images]
        return classify(pool, images)


def _load_pyfunc(path: str) -> PyfuncModel:
    """Load the model in this folder. MLflow looks this function up by its name."""
    leave_inputs_to_the_model(__name__)
    return PyfuncModel(Path(path))

"""The models to deploy, under the experiment's Models and in the model registry."""

import json
import re
from collections.abc import Iterator
from functools import cached_property

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Metric
from mlflow.exceptions import MlflowException

from study.tracking.entries import LABEL, RECOMMENDED, Entry
from study.tracking.notes import NOTE
from study.tracking.view import as_key

_READY = LoggedModelStatus.READY
_VERSIONS = "mlflow.modelVersions"
"""The tag from which the UI tells that a logged model is registered."""


class LoggedModels:
    """Gives each run of a model to deploy one logged model. Doing so again changes nothing.

    Args:
        owner: The tags that mark this study's models in an experiment that others use too.
        register: Whether the models also go to the registry. Its names are shared by the whole
            store, so that is only for a study folder's own.
    """

    def __init__(
        self, client: MlflowClient, experiment_id: str, owner: dict[str, str], register: bool
    ) -> None:
        self._client, self._experiment_id = client, experiment_id
        self._owner, self._register = owner, register
        self.ids: dict[str, str] = {}
        """The id of each model that `ensure` has completed, by the label of its run."""

    def ensure(self, run_id: str, entry: Entry) -> None:
        """Log the entry's model, going on from wherever an earlier attempt stopped."""
        assert entry.model is not None
        client = self._client
        namesakes = [model for model in self._models if model.tags[LABEL] == entry.label]
        model = next((each for each in namesakes if each.source_run_id == run_id), None)
        if model is None:
            name = re.sub(r"""[/:.%"']""", "_", f"{entry.model.name}-{entry.tags['method']}")
            tags = self._owner | {
                LABEL: entry.label,
                RECOMMENDED: "true",
                NOTE: entry.description[0],
            }
            model = client.create_logged_model(
                self._experiment_id, name, run_id, tags, entry.params
            )
            self._models.append(model)
        if model.status != _READY:
            client.log_model_artifacts(model.model_id, str(entry.model))
            self._attach(model, run_id, entry)
            client.finalize_logged_model(model.model_id, _READY)
        self.ids[entry.label] = model.model_id
        # They are not deleted, since a program may load one by its id.
        for earlier in namesakes:
            if earlier is not model and earlier.tags.get(RECOMMENDED) == "true":
                note = f"A later run of the study replaced this model. {earlier.tags.get(NOTE, '')}"
                client.set_logged_model_tags(earlier.model_id, {RECOMMENDED: "false", NOTE: note})
        if self._register:
            self._ensure_version(entry.model.name, model, entry)

    def _attach(self, model: LoggedModel, run_id: str, entry: Entry) -> None:
        """Show the model on its run's page, and the run's metrics on the model's."""
        outputs = self._client.get_run(run_id).outputs
        if not (outputs and outputs.model_outputs):
            self._client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
        time = entry.end_time(entry.start_time)
        metrics = [
            Metric(as_key(key), value, time, step, model_id=model.model_id)
            for key, value, step in entry.metrics
        ]
        self._client.log_batch(run_id, metrics)

    def _ensure_version(self, name: str, model: LoggedModel, entry: Entry) -> None:
        """Make the model a version of this name, with the alias `recommended`."""
        client, run_id = self._client, model.source_run_id
        try:
            registered = client.get_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            about = f"The study's model for {name}. Load it as models:/{name}@{RECOMMENDED}"
            registered = client.create_registered_model(name, {LABEL: entry.label}, about)
        if LABEL not in registered.tags:  # A user has registered a model of their own by this name.
            return
        versions = client.search_model_versions(f"run_id = '{run_id}'")
        version = next((each for each in versions if each.name == name), None)
        if version is None:
            # Given `models:/ID`, MLflow would look for the model in the process's default store.
            version = client.create_model_version(
                name, model.artifact_location, run_id, description=entry.description[0]
            )
        if _VERSIONS not in model.tags:
            listed = json.dumps([{"name": name, "version": version.version}])
            client.set_logged_model_tags(model.model_id, {_VERSIONS: listed})
        if str(registered.aliases.get(RECOMMENDED)) != str(version.version):
            client.set_registered_model_alias(name, RECOMMENDED, version.version)

    @cached_property
    def _models(self) -> list[LoggedModel]:
        """This study's models."""
        ours = (model for model in self._search() if self._owner.items() <= model.tags.items())
        return [model for model in ours if LABEL in model.tags]

    def _search(self) -> Iterator[LoggedModel]:
        token = None
        while True:
            page = self._client.search_logged_models([self._experiment_id], page_token=token)
            yield from page
            if not (token := page.token):
                return

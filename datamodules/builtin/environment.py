"""A Gymnasium control task as a dataset, for the model-based agent."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member


@dataclass(frozen=True)
class Environment(Dataset):
    """A Gymnasium environment. It has no rows of its own: an agent gathers them by acting.

    Its observations and actions must be vectors, and its episodes must have a fixed length.
    """

    name: str

    def make(self) -> Any:
        """Return a new instance of the environment."""
        try:
            import gymnasium
        except ImportError:
            raise InputError(
                f"{self.name} needs the extra `rl`. In the project's folder, run: "
                "pip install -c constraints.txt '.[rl]'"
            ) from None
        return gymnasium.make(self.name)

    @cached_property
    def info(self) -> DatasetInfo:
        with self.make() as environment:
            inputs = environment.observation_space.shape[0] + environment.action_space.shape[0]
        return DatasetInfo(
            task="control",
            digest=self.name,
            inputs=inputs,
            classes=(),
            train_rows=0,
            validation_rows=0,
            test_rows=0,
            fixed_split=False,
        )

    def datamodule(self, member: Member, loading: LoaderSettings) -> NoReturn:
        raise TypeError("An environment has no rows until an agent has acted in it.")

    def test_set(self, data: Any) -> NoReturn:
        raise TypeError("An agent is tested on its own last episode.")

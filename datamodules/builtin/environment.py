"""A Gymnasium control task. Its data is whatever an agent has seen so far."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from datamodules.core.dataset import Dataset
from datamodules.core.descriptions import DatasetInfo, LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member


@dataclass(frozen=True)
class Environment(Dataset):
    """One with vectors for observations and actions, and episodes of a fixed length."""

    name: str

    def make(self) -> Any:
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
        return DatasetInfo("control", self.name, inputs, (), 0, 0, 0, fixed_split=False)

    def datamodule(self, member: Member, loading: LoaderSettings) -> NoReturn:
        raise TypeError("An environment has no rows until an agent has acted in it.")

    def test_set(self, data: Any) -> NoReturn:
        raise TypeError("An agent is tested on its own last episode.")

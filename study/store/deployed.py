"""The folders under `deployed/`, each of which holds all that one model to deploy needs.

They are views: a run writes them from the saved models, and replaces them when the recommendation
or its seeds change.
"""

import filecmp
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from datamodules.core.errors import InputError
from study.core.atomic import PARTIAL, write_atomically
from study.core.keys import file_stem
from study.core.model_card import CARD, PREPROCESSING, WEIGHTS
from study.core.records import FORMAT, FrozenModel
from study.store.cards import read_card
from study.store.reading import read_stored
from study.store.snapshot import link_or_copy

DEPLOYED, POOL_CARD, MEMBERS = "deployed", "deployed.json", "members"


class DeployedCard(FrozenModel):
    """The description of a deployed model: its saved models, and how well they scored."""

    format: int = FORMAT
    dataset: str
    model: str
    method: str
    members: dict[int, str]
    """By seed, the name of the saved model's folder, both in `members/` and in the study."""
    metric: str
    score: float | None
    """The method's mean test score over its seeds, less what it gained by having been chosen."""
    summary: str
    """The same facts in sentences, for the user."""


def is_model_folder(folder: Path) -> bool:
    """Return whether this is a deployed model's folder or a saved model's."""
    return (folder / POOL_CARD).is_file() or (folder / CARD).is_file()


def has_tensors(saved_model: Path) -> bool:
    """Return whether a saved model still has both files of tensors. Loading verifies them."""
    return (saved_model / WEIGHTS).is_file() and (saved_model / PREPROCESSING).is_file()


def read_deployed_card(folder: Path) -> DeployedCard | None:
    """Return a deployed model's card, or None for any other folder, such as a saved model's."""
    if not (folder / POOL_CARD).is_file():
        return None
    card = read_stored(folder / POOL_CARD, DeployedCard, upgrade=dict)
    if card is None or not card.members:
        raise InputError(f"{folder / POOL_CARD} is damaged. A run of its study writes it anew.")
    return card


def member_folders(folder: Path) -> list[Path]:
    """Return the saved models in a deployed model's folder. A saved model is its own member."""
    card = read_deployed_card(folder)
    return [folder / MEMBERS / name for name in card.members.values()] if card else [folder]


def write_deployed(folder: Path, card: DeployedCard, saved_models: Sequence[Path]) -> None:
    """Make `folder` hold these saved models. A kill leaves it whole or absent."""
    if _is_up_to_date(folder, card, saved_models):
        return
    partial = folder.with_name(folder.name + PARTIAL)
    _remove(partial)
    for source in saved_models:
        member = partial / MEMBERS / source.name
        member.mkdir(parents=True)
        for name in (WEIGHTS, PREPROCESSING):
            link_or_copy(source / name, member / name)
        # An earlier release's card is converted with the help of the study folder around it.
        if converted := read_card(source):
            write_atomically(member / CARD, converted.model_dump_json(indent=1))
        else:
            link_or_copy(source / CARD, member / CARD)  # Loading it names the damage.
    write_atomically(partial / POOL_CARD, card.model_dump_json(indent=1))
    _remove(folder)
    partial.rename(folder)


def remove_other_deployed(parent: Path, wanted: Collection[Path]) -> None:
    """Delete the deployed models that the study no longer recommends.

    A folder under any other name than the study would give it is a user's copy, and stays.
    """
    for folder in set(parent.glob("*/")) - set(wanted):
        with suppress(InputError):  # A damaged card does not tell whose folder it is.
            if card := read_deployed_card(folder):
                names = file_stem(card.dataset), file_stem(f"{card.dataset}-{card.model}")
                if folder.name.removesuffix(PARTIAL) in names:
                    _remove(folder)


def _is_up_to_date(folder: Path, card: DeployedCard, saved_models: Sequence[Path]) -> bool:
    try:
        return read_deployed_card(folder) == card and all(
            read_card(folder / MEMBERS / source.name) is not None
            and filecmp.cmp(source / name, folder / MEMBERS / source.name / name)
            for source in saved_models
            for name in (WEIGHTS, PREPROCESSING)
        )
    except (InputError, OSError):
        return False


def _remove(folder: Path) -> None:
    if folder.exists():
        # The card goes first, so that a half-deleted model cannot be loaded.
        (folder / POOL_CARD).unlink(missing_ok=True)
        shutil.rmtree(folder)

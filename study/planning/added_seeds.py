"""Notices when a user adds seeds to a study whose answers they could already see.

Adding seeds until an answer is decided would raise the chance of a wrong one. So such a dataset is
marked in the manifest, and its answers get wider intervals.
"""

from study.store.folder import StudyFolder
from study.store.runs import Manifest


def extended_datasets(folder: StudyFolder, manifest: Manifest) -> list[str]:
    """Return the datasets to which this plan or an earlier one adds seeds outside planned rounds.

    Args:
        folder: The study folder, which holds the previous plan and its finished runs.
        manifest: The new plan.
    """
    previous = folder.previous
    if previous is None:
        return []
    previous_keys = {key for arm in previous.arms for key in arm.runs.values()}
    extended = set()
    for arm in manifest.arms:
        dataset, keys = arm.dataset, set(arm.runs.values())
        finished = keys & previous_keys & folder.runs.keys()
        was_auto, is_auto = dataset in previous.auto_seeds, dataset in manifest.auto_seeds
        # A run that was killed under a budget leaves a plan with only its first seeds.
        has_same_seeds = previous.seeds_setting(dataset) == manifest.seeds_setting(dataset)
        resumes = has_same_seeds and not previous.cut_short
        grows_by_hand = not (is_auto or resumes or keys <= previous_keys)
        had_answers = len(finished) > 1  # One seed gives none.
        is_extended_now = had_answers and (grows_by_hand or was_auto != is_auto)
        if is_extended_now or (finished and dataset in previous.extended):
            extended.add(dataset)
    return sorted(extended)

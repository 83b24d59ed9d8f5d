"""A user's LightningDataModule: its hooks, its samplers, and examples that its loaders share."""

import pickle
import textwrap
from itertools import islice

import pytest
import torch

from datamodules.core.descriptions import LoaderSettings
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.core.sources import ModuleSource
from datamodules.loaders import user_loaders
from tests.helpers import record

MODULE = """
import torch
from lightning import LightningDataModule
from torch.utils.data import *

torch.manual_seed(0)
X = torch.randn(400, 4)
X[:, 0] = torch.arange(400)
Y = (torch.arange(400) % 10 == 0).long()

def rows(start, stop):
    return TensorDataset(X[start:stop].clone(), Y[start:stop].clone())

{definitions}

class Data(LightningDataModule):
    def train_dataloader(self):
        return {train}

    def val_dataloader(self):
        return {validation}

    def test_dataloader(self):
        return {test}

{hooks}
"""
LOADING = LoaderSettings(steps=100, batch_size=50, validation_rows=1_000)


@pytest.fixture
def load(tmp_path):
    """The first input of each example is its row number, unless the definitions replace X."""

    def load(
        train="DataLoader(rows(0, 200), shuffle=True)",
        validation="DataLoader(rows(200, 300))",
        test="DataLoader(rows(300, 400))",
        hooks="",
        definitions="",
    ):
        loaders = {"train": train, "validation": validation, "test": test}
        hooks = textwrap.indent(textwrap.dedent(hooks), "    ")
        code = MODULE.format(**loaders, hooks=hooks, definitions=textwrap.dedent(definitions))
        (tmp_path / "mine.py").write_text(code)
        dataset = user_loaders.load(ModuleSource(datamodule=f"{tmp_path}/mine.py:Data"))
        return pickle.loads(pickle.dumps(dataset))  # As a worker gets it.

    return load


def inputs_by_part(dataset):
    data = dataset.datamodule(Member(0), LOADING)
    parts = data.train_pass(), data.val_dataloader(), dataset.test_set(data).batches()
    return [torch.cat([x for x, _ in batches]) for batches in parts]


def rows_by_part(dataset):
    return [set(x[:, 0].round().long().tolist()) for x in inputs_by_part(dataset)]


def sizes(dataset):
    return dataset.info.train_rows, dataset.info.validation_rows, dataset.info.test_rows


def test_the_collate_function_and_the_hooks_run_in_lightnings_order(load):
    hooks = """
        def on_before_batch_transfer(self, batch, index):
            return {"x": batch[0] + 1, "y": batch[1]}

        def transfer_batch_to_device(self, batch, device, index):
            return batch["x"].to(device) * 2, batch["y"]

        def on_after_batch_transfer(self, batch, index):
            shift = 0.25 * self.trainer.training + 0.5 * self.trainer.testing
            return batch[0] + shift, batch[1]
    """
    definitions = """
        def negated(items):
            x, y = default_collate(items)
            return -x, y
    """
    test = "DataLoader(rows(300, 400), collate_fn=negated)"
    dataset = load(test=test, hooks=hooks, definitions=definitions)
    train, validation, test = (x[:, 0].tolist() for x in inputs_by_part(dataset))
    assert train == [2 * (row + 1) + 0.25 for row in range(200)]
    assert sorted(validation) == [2 * (row + 1) for row in range(200, 300)]
    assert test == [2 * (1 - row) + 0.5 for row in range(300, 400)]
    x, _ = next(dataset.datamodule(Member(0), LOADING).train_batches())
    assert set(x[:, 0].tolist()) <= set(train)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x * self.trainer.current_epoch, y", r"reads trainer\.current_epoch"),
        ("torch.cat([x, -x]), torch.cat([y, y])", "one row for each"),
        ("x, 0.9 * y if self.trainer.training else y", "must not mix labels"),
        ("x, y, y", "two tensors"),
    ],
)
def test_a_hook_that_cannot_be_applied_is_refused(load, body, message):
    hook = f"def on_after_batch_transfer(self, batch, index):\n    x, y = batch\n    return {body}"
    with pytest.raises(InputError, match=message):
        load(hooks=hook)


@pytest.mark.parametrize(
    "sampler",
    [
        "WeightedRandomSampler(1.0 + 8 * Y[:200], 200)",
        "list(range(200)) + 8 * list(range(0, 200, 10))",
        "SubsetRandomSampler(list(range(200)) + 8 * list(range(0, 200, 10)))",
    ],
)
def test_a_sampler_that_balances_the_classes_is_applied(load, sampler):
    plain, balanced = load(), load(train=f"DataLoader(rows(0, 200), sampler={sampler})")
    for dataset, share in ((plain, 0.1), (balanced, 0.5)):
        data = dataset.datamodule(Member(0), LOADING)
        batches = list(data.train_dataloader())
        assert torch.cat([y for _, y in batches]).float().mean() == pytest.approx(share, abs=0.03)
        torch.testing.assert_close(list(islice(data.train_batches(skip=3), 2)), batches[3:5])


@pytest.mark.slow
def test_both_engines_train_by_the_weights(load, tmp_path):
    train = "DataLoader(rows(0, 200), sampler=WeightedRandomSampler(1.0 + FACTOR * Y[:200], 200))"
    study = f"data.mine.datamodule={tmp_path}/mine.py:Data", "datasets=mine", "methods=none"
    # The inputs say nothing, so a network predicts the class that it is shown most.
    load(train=train, definitions="FACTOR = 500\nX = torch.rand(400, 1)")
    quick = "seeds=1", "train.steps=100", "train.lr=0.05", "validation.checks=1", "refit=true"
    for name, engine in (("stack", []), ("lightning", ["train.optimiser=rmsprop"])):
        tables, _ = record(tmp_path / name, *study, *quick, *engine)
        assert tables.results.accuracy.max() < 0.3


def test_other_weights_give_another_digest(load, tmp_path):
    factor = f"float(open({str(tmp_path / 'factor')!r}).read())"
    train = f"DataLoader(rows(0, 200), sampler=WeightedRandomSampler(1 + {factor} * Y[:200], 200))"
    digests = set()
    for text in "12":
        (tmp_path / "factor").write_text(text)
        digests.add(load(train=train).info.digest)
    assert len(digests) == 2


SAMPLERS = """
class Pairs:
    def __iter__(self):
        return iter([[row, row + 1] for row in range(0, 100, 2)])

class Lottery:
    def __iter__(self):
        return iter(torch.randint(100, (100,)).tolist())

WEIGHTS = 1.0 + Y[:100]
"""


@pytest.mark.parametrize(
    ("part", "options", "message"),
    [
        ("train", "batch_sampler=Pairs()", "batch sampler Pairs"),
        ("train", "sampler=Lottery()", "Lottery .* other examples in each epoch"),
        ("train", "sampler=WeightedRandomSampler(WEIGHTS, 9, False)", "replacement=True"),
        ("train", "batch_size=None", "batch_size=None"),
        ("test", "sampler=WeightedRandomSampler(WEIGHTS, 100)", "count each example once"),
    ],
)
def test_a_sampler_that_cannot_be_applied_is_refused(load, part, options, message):
    with pytest.raises(InputError, match=message):
        load(**{part: f"DataLoader(rows(0, 100), {options})"}, definitions=SAMPLERS)


def test_a_batch_sampler_that_only_orders_the_test_set_is_accepted(load):
    test = "DataLoader(rows(300, 400), batch_sampler=Pairs())"
    assert rows_by_part(load(test=test, definitions=SAMPLERS))[2] == set(range(300, 400))


@pytest.mark.parametrize(
    "test",
    [
        "DataLoader(rows(200, 300))",
        "DataLoader(TensorDataset(X[200:300].flip(0).double(), Y[200:300].flip(0)), 7)",
        "DataLoader(TensorDataset(X[200:300] + 0.001 * X[:100].sin(), Y[200:300]))",
    ],
    ids=["equal", "reversed", "noisy"],
)
def test_rows_that_both_validate_and_test_are_divided(load, test):
    dataset = load(test=test)
    train, validation, test = rows_by_part(dataset)
    assert sizes(dataset) == (200, 50, 50)
    assert (train, validation | test) == (set(range(200)), set(range(200, 300)))


def test_test_rows_keep_their_places_in_the_loader(load):
    dataset = load(test="DataLoader(rows(200, 300))")
    test_set = dataset.test_set(dataset.datamodule(Member(0), LOADING))
    assert (test_set.rows + 200).tolist() == inputs_by_part(dataset)[2][:, 0].tolist()


def test_rows_that_validate_or_test_do_not_train(load):
    dataset = load(train="DataLoader(rows(0, 330))")
    assert rows_by_part(dataset) == [set(range(*ends)) for ends in ((200,), (200, 300), (300, 400))]
    assert "130 training examples also validate or test" in " ".join(dataset.notes)


def test_a_validation_set_that_is_the_training_set_takes_a_fifth_of_it(load):
    dataset = load(validation="DataLoader(rows(0, 200))")
    train, validation, _ = rows_by_part(dataset)
    assert (sizes(dataset), train | validation) == ((160, 40, 100), set(range(200)))


@pytest.mark.parametrize("definitions", ["", "X = torch.randint(2, (400, 3)).float()"])
def test_a_test_set_that_is_the_training_set_is_refused(load, definitions):
    with pytest.raises(InputError, match="share so many examples"):
        load(test="DataLoader(rows(0, 200))", definitions=definitions)


@pytest.mark.parametrize(
    "inputs",
    [
        "torch.randint(2, (400, 3)).float()",
        "torch.randint(2, (400, 12)).float()",
        "torch.randint(90, (400, 1)).float()",
        "torch.nn.functional.one_hot(torch.randint(5, (400, 3))).flatten(1).float()",
        "torch.randint(6, (400, 3)).repeat(1, 3).float()",
    ],
)
def test_natural_repeats_stay_but_equal_parts_are_still_divided(load, inputs):
    assert sizes(load(definitions=f"X = {inputs}")) == (200, 100, 100)
    assert sizes(load(test="DataLoader(rows(200, 300))", definitions=f"X = {inputs}")) == (
        200,
        50,
        50,
    )


@pytest.mark.parametrize("times", [4, 12])
def test_examples_that_repeat_throughout_are_each_used_in_one_part(load, times):
    dataset = load(definitions=f"drawn = torch.randperm(400) // {times}\nX, Y = X[drawn], Y[drawn]")
    train, validation, test = rows_by_part(dataset)
    assert len(train) + len(validation) + len(test) == len(train | validation | test)
    assert train | validation | test == set(range(399 // times + 1))
    assert len(train) > max(len(validation), len(test))


def test_a_hook_may_squeeze_the_targets(load):
    hook = (
        "def on_after_batch_transfer(self, batch, index):\n    return batch[0], batch[1].squeeze()"
    )
    assert sizes(load(hooks=hook, definitions="Y = Y[:, None]")) == (200, 100, 100)


def test_augmented_views_of_one_stored_image_are_found(load):
    definitions = """
        IMAGES = torch.rand(400, 1, 12, 12)

        class Images(Dataset):
            def __init__(self, augment):
                self.images, self.labels, self.augment = IMAGES.numpy().copy(), Y.tolist(), augment

            def __len__(self):
                return 400

            def __getitem__(self, index):
                image = torch.from_numpy(self.images[index])
                return image.roll(3, 2) if self.augment else image, self.labels[index]
    """
    dataset = load(
        train="DataLoader(Subset(Images(True), range(320)))",
        validation="DataLoader(Subset(Images(False), range(250, 300)))",
        test="DataLoader(Subset(Images(False), range(300, 400)))",
        definitions=definitions,
    )
    assert sizes(dataset) == (250, 50, 100)


def test_masks_of_grey_levels_are_refused(load):
    masks = "X = torch.rand(400, 1, 4, 4)\nY = torch.tensor({})[torch.randint(3, (400, 4, 4))]"
    assert load(definitions=masks.format([0, 1, 255])).info.classes == ("0", "1")
    with pytest.raises(InputError, match="0, 128, 255, which look like grey levels"):
        load(definitions=masks.format([0, 128, 255]))

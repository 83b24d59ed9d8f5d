"""The small GPT against transformers' GPT-2, and the text that it trains on."""

import math
from collections import Counter

import pytest
import torch
import transformers as hf

from datamodules.builtin.text import shakespeare
from datamodules.catalog import DATASETS
from datamodules.core.errors import InputError
from datamodules.core.seeding import Member
from datamodules.text.characters import Characters
from study.config.budget import with_budget
from study.config.loading import load_study
from study.core.specs import FitSpec, Given
from study.engines import fitting
from study.models.gpt import Gpt
from tests.helpers import Pruned, record, setup_of, tiny, train_and_test

SMALL = "model.width=16", "model.depth=1", "model.heads=2", "model.context=8"


def test_it_is_gpt2_without_biases():
    ours = Gpt(classes=11, context=8, width=16, depth=2, heads=2).eval()
    sizes = {"vocab_size": 11, "n_positions": 8, "n_embd": 16, "n_layer": 2, "n_head": 2}
    theirs = hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, activation_function="gelu")).eval()
    body = theirs.transformer
    body.wte.weight.data, body.wpe.weight.data = ours.tokens.weight, ours.places.weight
    for mine, block in zip(ours.blocks, body.h, strict=True):
        block.attn.c_attn.weight.data = mine.attention.inward.weight.T
        block.attn.c_proj.weight.data = mine.attention.outward.weight.T
        block.mlp.c_fc.weight.data = mine.mlp.inward.weight.T
        block.mlp.c_proj.weight.data = mine.mlp.outward.weight.T
    x = torch.randint(11, (3, 8))
    torch.testing.assert_close(ours(x), theirs(x).logits)


def test_each_target_is_the_next_character_and_the_parts_do_not_overlap():
    text = Characters("".join(map(chr, range(1000, 1400))))  # A token is its own place.
    data = text.datamodule(Member(0), setup_of(text, tiny(*SMALL), "gpt").network.loading())
    for x, y in data.train_pass():
        assert torch.equal(y, x + 1)
        assert y.max() < 360
    tested = torch.cat([y.flatten() for _, y in text.test_set(data).batches()]).tolist()
    assert len(set(tested)) == len(tested) >= 16
    assert min(tested) >= 380


def test_fewer_rows_are_passages_from_all_over_the_training_text():
    text = Characters("".join(map(chr, range(1000, 3000))))
    loading = setup_of(text, tiny(*SMALL, "train.rows=390"), "gpt").network.loading()
    data = text.datamodule(Member(0), loading)
    read = {start + place for start in data.train_rows.flat for place in range(9)}
    assert read == {start + place for start in (0, 600, 1200) for place in range(130)}
    assert data.train_targets == 390


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["fixed", "elbo", "heldout"])
def test_it_learns_a_text_that_repeats(rule):
    text = Characters("abcdefg" * 100)
    setup = setup_of(text, tiny(*SMALL, "train.steps=60", "train.lr=0.02"), "gpt")
    (fit,), scores = train_and_test(setup, FitSpec(0, rule, Pruned(0.1)))
    assert scores["mc"].metrics["nll"] < 0.1 * math.log(7)
    assert (fit.checks[-1].rates == pytest.approx(fit.start_rates)) == (rule == "fixed")


def test_the_constant_on_shakespeare_is_the_characters_frequencies(real_data, tmp_path):
    tidy, _ = record(tmp_path, "methods=constant", "seeds=1", source="language-full")
    text = (real_data / "text/shakespeare.txt").read_text()
    counts, tested = Counter(text[:1_003_854]), text[-55_770:]
    nll = -sum(math.log(counts[each] / counts.total()) for each in tested) / len(tested)
    assert tidy.results.nll[0] == pytest.approx(nll, abs=0.005)


@pytest.mark.slow
def test_language_full_takes_a_few_steps_with_nanogpts_network(real_data):
    """Fewer rows and a shorter text, but the same network and context."""
    few = "train.steps=2", "train.batch_size=1", "heldout.rows=1", "heldout.samples=2"
    few += "validation.checks=1", "validation.samples=1", "test.samples=1", "train.device=cpu"
    whole = shakespeare(real_data)
    text = Characters("".join(whole.info.classes) + whole.text[:6000])
    settings = with_budget(load_study("language-full", few), text.info, "gpt")
    ((fit, state),) = fitting.fit(
        setup_of(text, settings, "gpt"), [FitSpec(0, "heldout", Given(0.1))]
    )
    matrices = sum(
        value.numel() for name, value in state.items() if "blocks" in name and value.ndim == 2
    )
    assert matrices == 6 * 12 * 384**2
    assert fit.checks[-1].nll < math.log(65)
    assert fit.checks[-1].rates != fit.start_rates


def test_heads_must_divide_the_width(real_data, tmp_path):
    with pytest.raises(InputError, match=r"model\.heads=5 must divide"):
        record(tmp_path, "model.heads=5", source="language-full")


def test_a_language_run_is_not_said_to_have_one_class(tmp_path, monkeypatch):
    entry = DATASETS["shakespeare"]._replace(load=lambda _: Characters("abc" * 200))
    monkeypatch.setitem(DATASETS, "shakespeare", entry)
    tidy, _ = record(tmp_path, "datasets=shakespeare", "seeds=1", *SMALL)
    assert "one-class" not in str(tidy.results.diagnostics[0])

"""The C step against the torch code that defines it."""

import math
import platform
import shutil

import pytest
import torch

from datamodules.core.seeding import Member
from study import run_study
from study.engines import stack
from study.engines.stack import compiled, library
from study.engines.stack.compiled import CompiledMlpStack
from study.engines.stack.network import MlpStack
from study.models.mlp import Layout
from tests.helpers import FIRST_RECIPE, TINY, fit, table, tiny

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def assert_paths_agree(dataset, rule, *overrides):
    """Train two seeds in C and in torch, compare them, and return those from C."""
    in_c, plain = (
        fit(dataset, tiny(*overrides, f"train.compiled={choice}"), rule, [0, 1])
        for choice in ("true", "false")
    )
    for fast, slow in zip(in_c, plain, strict=True):
        assert (fast.engine, slow.engine) == ("stack-c", "stack-torch")
        torch.testing.assert_close(fast.state, slow.state, rtol=0, atol=1e-4)
        for ours, theirs in zip(fast.checks, slow.checks, strict=True):
            assert ours.nll == pytest.approx(theirs.nll, rel=1e-4)
            assert ours.rates == pytest.approx(theirs.rates, abs=1e-4)
            assert ours.training_loss == pytest.approx(theirs.training_loss, rel=1e-3, abs=1e-4)
    return in_c


@needs_compiler
def test_a_fixed_rate_of_0_trains_alike_with_and_without_drawing_masks():
    (alone,) = fit(table(), tiny(), "fixed", [0], [0.0])
    beside_dropout, _ = fit(table(), tiny(), "fixed", [0, 1], [0.0, 0.2])
    torch.testing.assert_close(alone.state, beside_dropout.state, rtol=0, atol=0)


@needs_compiler
@pytest.mark.parametrize("rows", [1, 16, 21])
def test_many_samples_at_once_are_those_of_as_many_passes_in_torch(rows, monkeypatch):
    monkeypatch.setattr(compiled, "_MOST_OUTPUTS", 200)  # Three, two or one sample a call.
    members, layout = [Member(0), Member(1)], Layout(3, 2, 2, [11, 9, 2], ("dof",), "silu")
    rates, grid = torch.tensor([[0.1, 0.5], [0.0, 0.3]]), torch.tensor([0.0, 1.5])
    fast, plain = (kind(members, layout, rates, 0.1, grid) for kind in (CompiledMlpStack, MlpStack))
    x = torch.randn(2, rows, 3)
    with torch.no_grad():
        passes = torch.stack([plain(x, "bernoulli") for _ in range(4)])
        torch.testing.assert_close(list(fast.samples(x, "bernoulli", 3)), list(passes[:3]))
        torch.testing.assert_close(fast(x, "bernoulli"), passes[3])


@needs_compiler
@pytest.mark.parametrize("size", [1e2, 1e4, 1e8, math.nan])
def test_activations_far_outside_the_exponentials_range_are_still_right(size):
    layout, rates = Layout(3, 0, 0, [3, 20, 2], (), "silu"), torch.zeros(1, 2)
    fast, plain = (k([Member(0)], layout, rates, 0.1, None) for k in (CompiledMlpStack, MlpStack))
    x = size * torch.randn(1, 50, 3, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(fast(x, "off") / size, plain(x, "off") / size, equal_nan=True)
        assert fast(x, "off").isnan().all() == math.isnan(size)


@pytest.fixture
def rebuilt():
    library.load.cache_clear()
    yield
    library.load.cache_clear()


@needs_compiler
def test_the_compiled_path_is_the_default():
    (default,), (chosen,) = (
        fit(table(), tiny(*o), "off", [0]) for o in ((), ["train.compiled=false"])
    )
    assert (default.engine, chosen.engine) == ("stack-c", "stack-torch")
    assert default.fallback is chosen.fallback is None


@pytest.mark.slow
@needs_compiler
def test_a_very_wide_layer_needs_no_scratch_of_its_width_squared():
    """Scratch memory of that size would take 640 GB."""
    wide = "model.hidden=400000", "train.steps=1", "train.batch_size=1", "validation.rows=1"
    assert_paths_agree(table(), "off", *wide, "train.lr=1e-6")


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize("classes", [0, 2, 19])
@pytest.mark.parametrize("rule", stack.RULES)
@pytest.mark.parametrize(
    "overrides",
    [
        ("model.hidden=70,33", "train.batch_size=83", "kl_weight=5", "kl.entropy_weight=3"),
        ("model.hidden=[]", "train.batch_size=1", "train.clip=null", "temperature=0.67"),
        ("model.activation=relu", "model.noise=constant", "heldout.rows=3", "heldout.samples=3"),
        ("likelihood=gaussian", "model.frequencies=5", "heldout.samples=2", "train.beta=1"),
        (*FIRST_RECIPE, "heldout.samples=3"),
    ],
)
def test_c_and_torch_train_alike(classes, rule, overrides):
    assert_paths_agree(table(classes, whole=True), rule, *overrides)


@needs_compiler
@pytest.mark.parametrize(
    ("rule", "rates"), [("annealed", [0.15, 0.1, 0.05, 0]), ("late", [0, 0, 0.2, 0.2])]
)
def test_c_follows_a_schedule_within_a_block_of_steps_as_torch_does(rule, rates):
    for trained in assert_paths_agree(table(), rule, "late.start=0.6"):
        assert [check.rates[0] for check in trained.checks] == pytest.approx(rates)


@needs_compiler
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.parametrize("flags", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors_train_alike(flags, monkeypatch, rebuilt):
    monkeypatch.setenv("CC", f"cc {flags}")
    assert not isinstance(library.load(), str)
    assert_paths_agree(table(3), "heldout", "model.hidden=21,9", "train.batch_size=27")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-compiler", "cannot be used"), ("false", "failed")]
)
def test_without_a_compiler_torch_trains_and_the_study_says_why_once(
    compiler, reason, monkeypatch, rebuilt, capsys, tmp_path
):
    monkeypatch.setenv("CC", compiler)
    (fallback,) = fit(table(), tiny(), "elbo", [0])
    assert fallback.checks == fit(table(), tiny("train.compiled=false"), "elbo", [0])[0].checks
    results = run_study(TINY, ["methods=none,concrete"], tmp_path, workers=0)
    assert set(results.engine) == {"stack-torch"}
    said = " ".join(capsys.readouterr().out.split())
    assert said.count(f"The C step is off: {compiler} {reason}") == 1


@pytest.mark.slow
@needs_compiler
def test_a_library_is_cached_for_its_own_processor_and_a_damaged_one_is_built_again(
    monkeypatch, rebuilt, tmp_path
):
    monkeypatch.setenv("STUDY_CACHE_DIR", str(tmp_path))

    def cached_after_loading():
        library.load.cache_clear()
        assert not isinstance(library.load(), str)
        return {path: path.stat().st_size for path in tmp_path.glob("compiled/*")}

    ((path, size),) = cached_after_loading().items()
    path.write_text("damaged")
    assert cached_after_loading() == {path: size}
    monkeypatch.setenv("CC", "cc -D__ANOTHER_FEATURE__")
    assert len(cached_after_loading()) == 2

"""The C step against the torch code that defines it."""

import platform
import shutil

import pytest
import torch

from datamodules.core.dataset import Input
from datamodules.core.seeding import Member
from study.core.specs import Setup
from study.engines.stack import library
from study.engines.stack.compiled import CompiledMlpStack
from study.training.networks import build_stack
from tests.helpers import fit, table, tiny

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def stack(*overrides):
    setup = Setup(table(), "mlp", tiny(*overrides))
    return build_stack(setup.spec, Input((4,)), [Member(0)], [[0.2] * 3])


def assert_paths_agree(dataset, learning, *overrides):
    compiled, plain = (
        fit(dataset, tiny(*overrides, f"train.compiled={choice}"), learning, [0, 1])
        for choice in ("true", "false")
    )
    for fast, slow in zip(compiled, plain, strict=True):
        torch.testing.assert_close(fast.state, slow.state, rtol=0, atol=1e-4)
        assert [c.nll for c in fast.checks] == pytest.approx([c.nll for c in slow.checks], 1e-4)


@pytest.fixture
def rebuilt():
    library.load.cache_clear()
    yield
    library.load.cache_clear()


@needs_compiler
def test_the_compiled_path_is_the_default():
    assert isinstance(stack(), CompiledMlpStack)
    assert not isinstance(stack("train.compiled=false"), CompiledMlpStack)


@needs_compiler
@pytest.mark.parametrize("classes", [0, 2, 19])
@pytest.mark.parametrize("learning", ["off", "fixed", "elbo", "heldout"])
@pytest.mark.parametrize(
    "overrides",
    [
        ("model.hidden=70,33", "train.batch_size=83", "kl_weight=5"),
        ("model.hidden=[]", "train.batch_size=1", "train.clip=null", "temperature=0.67"),
        ("model.activation=relu", "model.noise=constant", "heldout.rows=3", "heldout.samples=3"),
    ],
)
def test_c_and_torch_train_alike(classes, learning, overrides):
    assert_paths_agree(table(classes), learning, *overrides)


@needs_compiler
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 instruction sets")
@pytest.mark.parametrize("flags", ["-mno-avx512f", "-mno-avx"])
def test_narrower_vectors_train_alike(flags, monkeypatch, rebuilt):
    monkeypatch.setenv("CC", f"cc {flags}")
    assert library.load()
    assert_paths_agree(table(3), "heldout", "model.hidden=21,9", "train.batch_size=27")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_torch_trains_quietly(compiler, monkeypatch, rebuilt, capfd):
    monkeypatch.setenv("CC", compiler)
    assert not isinstance(stack(), CompiledMlpStack)
    (fallback,) = fit(table(), tiny(), "elbo", [0])
    assert fallback.checks == fit(table(), tiny("train.compiled=false"), "elbo", [0])[0].checks
    assert capfd.readouterr() == ("", "")

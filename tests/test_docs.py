"""The docs' examples run, and their reference matches the schema."""

import re

from study.config.reference import reference
from tests.helpers import ROOT


def test_the_config_reference_is_current():
    expected = reference()
    assert expected in (ROOT / "docs/config.md").read_text(), "python -m study.config.reference"


def test_the_layer_example_learns_its_rates():
    (code,) = re.findall(
        r"```python\n(import torch.*?)```", (ROOT / "docs/guide.md").read_text(), re.S
    )
    names = {}
    exec(code, names)
    assert names["samples"].shape == (50, 256, 1)
    assert all(abs(rate - 0.1) > 0.01 for rate in names["dropout_rates"](names["model"]).values())


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    ]
    assert len(links) > 10
    assert [link for page, link in links if not (page.parent / link).exists()] == []

"""`make docs` builds the site, and fails on a broken link."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

import study
from tests.helpers import ROOT


def make_docs(folder, site):
    """Runs the Makefile's recipe with this Python, and installs nothing."""
    command = ["make", "--file", ROOT / "Makefile", "--assume-old", ".venv/.installed-dev", "docs"]
    settings = "VENV=.venv", f"BIN={Path(sys.executable).parent}", f"SITE={site}"
    return subprocess.run([*command, *settings], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_the_site_builds_with_every_public_name_and_picture(tmp_path):
    done = make_docs(ROOT, tmp_path)
    assert done.returncode == 0, done.stderr
    api = (tmp_path / "docs/api.html").read_text()
    assert [name for name in study.__all__ if f'id="study.{name}"' not in api] == []
    assert "FILE:CLASS" in api, "an attribute's docstring keeps its colon"
    assert "class GraphNetwork" in re.sub(
        "<.*?>", "", (tmp_path / "examples/README.html").read_text()
    )
    pictures = [
        page.parent / source
        for page in tmp_path.rglob("*.html")
        for source in re.findall(r'<img [^>]*src="([^"]+)"', page.read_text())
    ]
    assert len(pictures) > 5
    assert [picture for picture in pictures if not picture.is_file()] == []


@pytest.mark.slow
def test_a_broken_link_or_an_unlisted_page_fails_the_build(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/site").symlink_to(ROOT / "docs/site")
    (tmp_path / "docs/unlisted.md").write_text("# Unlisted\n")
    links = "[a](docs/no-page.md) [b](docs/unlisted.md#no-anchor) [c](no-folder/) [d](docs/site/)"
    (tmp_path / "README.md").write_text(f'# Title\n\n{links}\n\n<img src="no-picture.png">\n')
    done = make_docs(tmp_path, tmp_path / "build")
    assert done.returncode != 0
    faults = "no-page", "no-anchor", "no-folder", "no-picture", "isn't included in any toctree"
    assert [fault for fault in faults if fault not in done.stderr] == []
    assert "docs/site/" not in done.stderr


def test_the_citation_file_has_the_packages_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == project["version"]

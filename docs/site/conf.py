"""Sphinx's settings for the docs site, which `make docs` builds.

The site's root is the repository's, so the pages' relative links work as they do on GitHub. The
pages hold nothing that only Sphinx understands, apart from the API page's directives.
"""

import re
import tomllib
from pathlib import Path

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

_PACKAGE = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

project, release = _PACKAGE["name"], _PACKAGE["version"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "examples/README.md"]
exclude_patterns = [".*", "build", "data", "runs"]  # They are large, and slow to walk through.

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 6

default_role = "code"  # Docstrings put code between single backticks.
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_numpy_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"Concrete Dropout study {release}"
html_extra_path = ["index.html"]
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False


def add_sidebar(_app: Sphinx, page: str, source: list[str]) -> None:
    """Make the sidebar from the README's tables of pages. A page that they lack fails the build."""
    if page != root_doc:
        return
    documentation = source[0].partition("\n## Documentation\n")[2].partition("\n## ")[0]
    for group in documentation.split("\n### ")[1:]:
        caption = group.partition("\n")[0]
        links = re.findall(r"^\| \[(.+?)\]\((.+?)\)", group, re.MULTILINE)
        entries = "".join(f"{title} <{path}>\n" for title, path in links)
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def add_example_scripts(_app: Sphinx, page: str, source: list[str]) -> None:
    """Show the scripts that the page of examples links to, since those links only download them."""
    if page != "examples/README":
        return
    for script in re.findall(r"\]\((\w+\.py)\)", source[0]):
        source[0] += f"\n## {script}\n\n```{{literalinclude}} {script}\n```\n"


def link_names_to_entries(_app: Sphinx, page: str, source: list[str]) -> None:
    """On the API page, make a name lead to its entry. In plain Markdown it leads to its file."""
    if page == "docs/api":
        source[0] = re.sub(r"\[`(\w+)`\]\(\S+?\.py\)", r"{py:obj}`.\1`", source[0])


def keep_colons(
    _app: Sphinx, kind: str, _name: str, _value: object, _options: object, lines: list[str]
) -> None:
    """Give an attribute an empty type, or napoleon takes all before its first colon for one."""
    if kind in ("attribute", "property") and lines and lines[0]:
        lines[0] = f": {lines[0]}"


def unlink_folders(_app: Sphinx, document: nodes.document) -> None:
    """Turn a link to a folder of the repository into plain text, since the site has no folders."""
    beside_page = Path(document["source"]).parent
    for link in list(document.findall(pending_xref)):
        target = link["reftarget"]
        if target.endswith("/") and (beside_page / target).is_dir():
            link.replace_self(link.children)


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_sidebar)
    app.connect("source-read", add_example_scripts)
    app.connect("source-read", link_names_to_entries)
    app.connect("autodoc-process-docstring", keep_colons, priority=400)  # Before napoleon.
    app.connect("doctree-read", unlink_folders)

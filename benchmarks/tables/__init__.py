"""The docs' tables, from the compact results: `python -m benchmarks.tables` prints them."""

from benchmarks.deployment.summary import summary
from benchmarks.deployment.tables import GROUPS
from benchmarks.paths import DEPLOYMENT_RESULTS
from benchmarks.tables import camvid, claims, regret, rivals, searches, transformers
from benchmarks.tables.cells import markdown


def tables() -> dict[str, list[str]]:
    """Return the tables in Markdown, by the page that holds them."""
    pages = {
        "results-tables.md": searches,
        "rivals.md": rivals,
        "results-transformers.md": transformers,
        "results-camvid.md": camvid,
        "claims.md": claims,
    }
    texts = {page: list(map(markdown, module.frames())) for page, module in pages.items()}
    deployed = summary(DEPLOYMENT_RESULTS, [*GROUPS["development"], *GROUPS["uci"]])
    return texts | {"regret.md": regret.texts(), "results-deployment.md": deployed}

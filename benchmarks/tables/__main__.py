"""Prints the docs' tables, under the name of the page that holds them."""

from benchmarks.tables import tables

for page, texts in tables().items():
    print(f"# {page}", *texts, "", sep="\n\n")

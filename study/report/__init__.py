"""The report's sentences, tables, figures and page. Nothing here imports torch."""

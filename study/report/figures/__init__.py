"""The report's figures. `catalog.py` lists them, and `files.py` saves them."""

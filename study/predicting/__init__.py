"""The import path that the first release's saved models name in their MLmodel files."""

"""The files that mark a study folder. `ui` looks for them before it loads any library."""

FOLDER_CONFIG = "config.yaml"
MANIFEST = "study.json"

"""The datasets that ship with the project, a file each."""

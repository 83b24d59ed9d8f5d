"""Writes the Python objects in a study's settings to files in its folder.

The rest of the project then sees only files, as if the user had written them. So an object gives
the results of such a file, reaches worker processes, and is there when the study resumes.
"""

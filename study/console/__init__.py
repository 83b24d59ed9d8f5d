"""Everything that the commands print. It fits 100 columns, in a terminal and in a pipe."""

"""The plain typed values that all other packages share. Nothing here imports torch."""

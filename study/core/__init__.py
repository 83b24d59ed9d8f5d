"""The nouns, as plain typed values. Free of torch."""

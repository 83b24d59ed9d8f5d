"""Tables: reading users' files, encoding and batching."""

"""The Lightning engine, which trains any network. It is the reference for the stack engine."""

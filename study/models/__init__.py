"""The networks. Every method trains the same network and differs only in its dropout rates."""

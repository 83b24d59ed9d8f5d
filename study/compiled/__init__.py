"""The optional compiled path: the MLP's step in C, where the machine has a C compiler."""

"""Many small MLPs at once, with the step in C where the machine has a compiler."""

"""The back end for AMD GPUs: a table, a prelude and a binding of the HIP runtime."""

"""Random well-typed kernels, and the means to compare a target with the interpreter on them."""

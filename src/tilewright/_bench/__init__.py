"""Checks the example kernels, then races them against their peers. Only the public API and PyTorch are used."""

"""NVIDIA GPUs: the target tables, the prelude, NVRTC and the driver."""

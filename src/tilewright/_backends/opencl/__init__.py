"""The target `opencl`: the GPU compiler's generic lowering as OpenCL C, run through pyopencl."""

"""The GEMM that every dense convolution reduces to: microkernels, their driver, packing, and direct convolution."""

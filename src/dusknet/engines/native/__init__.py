"""CPU inference and training, on vector kernels that are generated for the network and the machine at hand."""

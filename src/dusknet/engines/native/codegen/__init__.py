"""From Python functions to machine code: the kernel DSL, instruction sets, the JIT and its cache."""

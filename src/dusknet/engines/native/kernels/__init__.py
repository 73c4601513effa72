"""The generated kernels. Each is a frozen dataclass whose fields are all that its code depends on."""

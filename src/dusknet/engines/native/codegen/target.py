"""The processor that kernels are generated for. `instruction_sets.host` describes the one at hand."""

from typing import NamedTuple


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    isa: str
    """The name of its row in the table of instruction sets."""
    lanes: int
    """32-bit values in a vector register."""
    registers: int
    l2_bytes: int = 512 * 1024
    """The size of one core's level 2 cache."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def lanes_for(self, channels: int) -> int:
        """The vector length for a map. Few channels take narrow vectors, which saves memory at no cost in time."""
        return min(self.lanes, max(4, 1 << (channels - 1).bit_length()))

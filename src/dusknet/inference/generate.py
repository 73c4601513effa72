"""Text from a character model."""

from collections.abc import Iterator

import numpy as np

from dusknet.errors import DusknetError
from dusknet.graph.ops import Array
from dusknet.inference.model import Model


def generate(
    model: Model, prompt: bytes, length: int, temperature: float = 0.7, seed: int | None = None
) -> Iterator[int]:
    """Samples `length` bytes to follow the prompt. A `temperature` of 0 takes the likeliest byte each time."""
    symbols, random = model.channels, np.random.default_rng(seed)
    if model.size != (1, 1) or len(model.names) != symbols or symbols > 256:
        raise DusknetError(
            f"{model.architecture.path}: this is not a character model, with inputs and outputs for bytes"
        )
    if not prompt or max(prompt) >= symbols:
        raise DusknetError(f"the prompt needs at least one byte, and none above {symbols - 1}")

    def probabilities_after(text: bytes) -> Array:
        return np.ravel(model.forward(np.eye(symbols, dtype=np.float32)[list(text)], steps=len(text))[0][-1])

    model.reset()
    probabilities = probabilities_after(prompt)
    for _ in range(length):
        # The Gumbel-max trick draws from the distribution at this temperature.
        symbol = int((np.log(probabilities.clip(1e-30)) + temperature * random.gumbel(size=symbols)).argmax())
        yield symbol
        probabilities = probabilities_after(bytes([symbol]))

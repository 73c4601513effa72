"""The bounds on what clients can make the server hold or wait for."""

from typing import NamedTuple


class Limits(NamedTuple):
    """The limits that a user may set. `dusknet serve` has an option for each."""

    queue: int = 32
    """Requests that may wait for a thread."""
    megabytes: int = 32
    """The size of a request's body."""
    megapixels: int = 64
    """The size of a picture."""
    timeout: int = 10
    """Seconds that a client has for each step: to send its headers, to send its body, and to read the answer."""

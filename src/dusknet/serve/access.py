"""Who may use the server: anyone with the key or, if there is no key, programs on this machine."""

import hmac
import ipaddress
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import read_text

_LOOPBACK = re.compile(r"(localhost\.?|127(\.[0-9]{1,3}){3}|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_SHORTEST_KEY = 16
_MAKE_A_KEY = 'python -c "import secrets; print(secrets.token_hex())" > dusknet.key'


def read_key(path: Path) -> str:
    """The key in a file. No message shows any of it."""
    key = read_text(path).strip()
    if not re.fullmatch(rf"[!-~]{{{_SHORTEST_KEY},}}", key):
        rule = f"one line of {_SHORTEST_KEY} or more ASCII characters, without spaces"
        raise DusknetError(f"{path}: a key is {rule}; make one with {_MAKE_A_KEY}")
    return key


def resolve(address: str, has_key: bool) -> tuple[str, int]:
    """The IP address and port to listen on, for [HOST:]PORT. Without a key it must be a loopback address."""
    try:
        parts = urlsplit(f"//{address}" if ":" in address else f"//127.0.0.1:{address}")
        if not (name := parts.hostname) or (port := parts.port) is None or parts.path:
            raise ValueError(address)
        with naming(address, "serve on"):
            host = ipaddress.ip_address(name if ":" in name else socket.gethostbyname(name))
    except ValueError:
        raise DusknetError(f"{address} is no address to serve on; give PORT or HOST:PORT") from None
    if not (has_key or host.is_loopback):
        raise DusknetError(
            f"other machines can reach {address}, so it needs a key: run {_MAKE_A_KEY} and add --key-file dusknet.key"
        )
    return str(host), port


def check_local(headers: Headers) -> None:
    """Refuses what a web page from elsewhere makes a browser send, directly or by DNS rebinding."""
    if not _LOOPBACK.fullmatch(host := headers.get("host", "localhost")):
        raise HTTPException(403, "without a key, the server answers only to localhost; start it with --key-file")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        raise HTTPException(403, "without a key, the server answers no other site's page; start it with --key-file")


def bearer_token(headers: Headers) -> str | None:
    """The key in an Authorization header, if there is one."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def check_key(given: str | None, key: str) -> None:
    """Refuses a missing or wrong key, in a time that tells nothing about the right one."""
    if not hmac.compare_digest((given or "").encode(), key.encode()):
        remedy = "send it as Authorization: Bearer KEY, or in a form's api_key"
        raise HTTPException(401, f"the key is missing or wrong; {remedy}", {"WWW-Authenticate": "Bearer"})

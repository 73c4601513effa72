"""Network addresses, and how to show one without the passwords and tokens that it may hold anywhere."""

import functools
import itertools
import os
import re
from contextlib import suppress

from dusknet.errors import DusknetError
from dusknet.formats.files import cache_folder, replacing

_ADDRESS = re.compile(
    r"""  ://
        | ^\W* (https?|r[stm]{2}ps?) ([:;]|//)      # a mistyped scheme, or one that a Path has shortened
        | ^[^/\\:@]{2,} : .* @                      # a login without a scheme
        | ^([0-9]{1,3}\.){3} [0-9]{1,3} [:/]
        | ^[\w.-]{2,} : [0-9]+ /
        | [?&] \w+ =""",
    re.IGNORECASE | re.VERBOSE,
)
_PARTS = re.compile(
    r"\W*(?:(?P<scheme>[a-z]{2,6})(?:[:;]/+|//))?(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<rest>.*)", re.IGNORECASE | re.DOTALL
)
_PORT = r"(?::[0-9]{1,5})?"
_IP = r"(?:[0-9]{1,3}\.){3}[0-9]{1,3}"
_HOST = re.compile(rf"(?:{_IP}|(?:[\w-]+\.)*[^\W0-9][\w-]*\.?|\[[0-9a-fA-F:.]+\]){_PORT}")
_IP_HOST = re.compile(rf"(?:^|//|@)({_IP}{_PORT})(?:/|$)")

_WORD = r"(?:[A-Z]?[a-z]{1,11}|[A-Z]{1,5})"
_NUMBERED = r"(?i:cam|camera|ch|channel|stream|track|profile|video|live|av|h|v|mp|mpeg)?[0-9]{1,3}"
_LOGIN_WORD = r"(?i:.*(?:user|admin|root|login|auth|pass|pw|token|key|secret))"
_PLAIN_SEGMENT = re.compile(rf"(?!{_LOGIN_WORD})(?:{_WORD}|{_NUMBERED})?(?:[-_.](?:{_WORD}|{_NUMBERED}|m3u8)){{0,2}}")
_MEDIA_FILE = re.compile(
    rf"(?!{_LOGIN_WORD})(?:{_WORD}?[0-9]*[-_.]){{1,6}}(?i:jpe?g|png|webp|bmp|mp4|mov|mkv|webm|avi)"
)
_CHANNEL = re.compile(r"(?<=[?&_;])(?:channel|chn?|cam|camera|stream|subtype|profile|id)=[0-9]{1,3}(?=[&_;.]|$)")
_HOSTS_WITH_PUBLIC_PATHS = {"github.com", "raw.githubusercontent.com"}
"""Where the named models are published. A message must give their addresses whole."""
_SHOWN = re.compile(r"[^@]*#[0-9a-f]{8}")


def is_address(name: str) -> bool:
    """Whether a name that is no file's was meant as an address, even if it is mistyped."""
    return bool(_ADDRESS.search(name)) and not os.path.exists(name)  # noqa: PTH110 (Path.exists raises on long names)


def public_name(address: str) -> str:
    """The parts of an address that are known to be harmless: scheme, host, port, plain words and channel numbers.

    If more than a login is left out, a fingerprint follows, which tells such addresses apart.
    """
    parts = _PARTS.fullmatch(address)
    assert parts
    scheme, host, rest = f"{parts['scheme']}://" if parts["scheme"] else "", parts["host"], parts["rest"]
    if "@" in rest or not _HOST.fullmatch(host):  # a password holds a / or an @, so any word may be a piece of it
        ip = _IP_HOST.search(address)
        return f"{scheme}{ip[1] + '/' if ip else ''}***#{_fingerprint(address)}"
    channels = "&".join(_CHANNEL.findall(rest))
    path = re.split("[?#]", rest)[0]
    shown = (path if host in _HOSTS_WITH_PUBLIC_PATHS else _plain_path(path)) + (f"?{channels}" if channels else "")
    return scheme + host + shown + ("" if shown == rest else f"#{_fingerprint(host + rest)}")


def with_public_names(message: str) -> str:
    """A message in which each word that is an address has become its public name."""

    def shown(word: re.Match[str]) -> str:
        return public_name(word[0]) if is_address(word[0]) and not _is_public_name(word[0]) else word[0]

    return re.sub(r"[^\s'\"(]\S*(?<![:;,.'\")])", shown, message)


def _is_public_name(word: str) -> bool:
    if not _SHOWN.fullmatch(word):
        return False
    bare = re.sub(r"\*\*\*", "", word[:-9])
    return bare.endswith("//") or public_name(bare) == bare


def _plain_path(path: str) -> str:
    """A path up to its first segment that may be a secret, and the name of a picture or video at its end."""
    segments = path.split("/")
    file = [segments.pop()] if _MEDIA_FILE.fullmatch(segments[-1]) else []
    plain = list(itertools.takewhile(_PLAIN_SEGMENT.fullmatch, segments))
    return "/".join(plain + ["***"] * (plain != segments) + file)


def _fingerprint(text: str) -> str:
    """A keyed hash. With a plain one, whoever reads the results could test guesses at the password."""
    import hashlib

    return hashlib.blake2s(text.encode(errors="replace"), digest_size=4, key=_fingerprint_key()).hexdigest()


@functools.cache
def _fingerprint_key() -> bytes:
    """The key stays in the cache, where that can be written, so that an address has one name in every run."""
    path, key = cache_folder() / "fingerprint.key", os.urandom(32)
    with suppress(OSError, DusknetError):
        if not path.exists():
            with replacing(path) as draft:
                draft.write_bytes(key)
        return path.read_bytes()[:32]
    return key

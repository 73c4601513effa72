"""Unpacks a zip into the cache, once."""

import hashlib
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import cache_folder


def unpacked(path: Path) -> Path:
    """The folder with a zip's files. Its name comes from their checksums, so a changed zip gets a new one."""
    try:
        with naming(path), zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            digest = hashlib.sha256(repr([(each.filename, each.CRC, each.file_size) for each in members]).encode())
            folder = cache_folder() / "datasets" / digest.hexdigest()[:16]
            if not folder.is_dir():
                with naming(path, "unpack"):
                    _unpack(archive, path, folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise DusknetError(f"{path}: this zip is damaged or incomplete; download it again") from error
    except RuntimeError as error:  # also NotImplementedError
        raise DusknetError(f"{path}: this zip has a password or a rare compression; unpack it yourself") from error
    return folder


def _unpack(archive: zipfile.ZipFile, path: Path, folder: Path) -> None:
    """Extracts every member or none. `zipfile` makes no links, and writes no more than a member's stated size."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if (size := sum(each.file_size for each in archive.infolist())) > shutil.disk_usage(folder.parent).free:
        raise DusknetError(f"{path}: its {size / 1e9:.1f} GB do not fit in {folder.parent}; unpack it on another disk")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch, "files")).mkdir()
        for member in archive.infolist():
            if (name := PureWindowsPath(member.filename)).anchor or ".." in name.parts:
                raise DusknetError(
                    f"{path}: its file {member.filename} lies outside the zip's own folder; zip it again"
                )
            member.filename = _decoded_name(member).replace("\\", "/")
            archive.extract(member, draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # otherwise another process has just unpacked the same zip
                raise


def _decoded_name(member: zipfile.ZipInfo) -> str:
    """A member's name. macOS and Info-ZIP write UTF-8 without the flag that says so."""
    try:
        return member.filename.encode("cp437").decode()
    except UnicodeError:
        return member.filename

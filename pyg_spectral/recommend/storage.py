"""Files that are written whole or not at all, and read without running code."""

import contextlib
import os
import stat
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import torch

_FORMAT = 1


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Give a temporary path, whose file takes the place of `path` if the block succeeds."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save(path: str | os.PathLike, kind: str, content: dict[str, Any]) -> None:
    with replacing(path) as partial:
        partial.touch()  # Python names what is wrong with a path; torch does not.
        try:  # By path: through an open file, Ctrl-C would become a RuntimeError too.
            torch.save({"kind": kind, "format": _FORMAT, **content}, partial)
        except RuntimeError as error:
            raise OSError(f"Could not write {path}; is the disk full?") from error


def _is_whole(file: BinaryIO) -> bool:
    """torch checks none of the checksums that it writes, and skips an entry marked as a folder."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
        if any(part.external_attr & stat.FILE_ATTRIBUTE_DIRECTORY for part in parts):
            return False
        return not (any(part.CRC for part in parts) and archive.testzip())


def load(path: str | os.PathLike, kind: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            if not _is_whole(file):
                raise zipfile.BadZipFile("a checksum is wrong")
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Damage shows as almost any kind of error.
            raise ValueError(f"{path} is damaged, or is not a {kind} file") from error
    if not isinstance(content, dict) or content.get("kind") != kind:
        raise ValueError(f"{path} is not a {kind} file")
    if content["format"] > _FORMAT:
        raise ValueError(f"{path} has format {content['format']}; upgrade pyg_spectral to read it")
    return content

"""Files that are written whole or not at all, and read without running code."""

import contextlib
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
    with replacing(path) as partial:  # Through an open file, Ctrl-C would become a RuntimeError.
        torch.save({"kind": kind, "format": _FORMAT, **content}, partial)


def load(path: str | os.PathLike, kind: str) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:  # torch writes checksums, but reads none.
                if any(part.CRC for part in archive.infolist()) and archive.testzip():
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

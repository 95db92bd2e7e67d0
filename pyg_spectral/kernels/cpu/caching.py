"""Keeping compiled kernels on disk, so that only the first process waits for the compiler."""

import contextlib
import hashlib
import pickle
from pathlib import Path
from typing import Any

from pyg_spectral._compat import cache_through


def digest_of_sources(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.glob("*.py"))))).digest()


# Kernels take in code from other files, but Numba's own stamp covers only the kernel's file.
_SOURCES = digest_of_sources(Path(__file__).parent)


class _CheckedFiles:
    """Numba's cache files. One that is stale, damaged or unwritable counts as missing.

    Each piece of code says what it was compiled from. Numba's index alone could name an older
    piece, because it is written first.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def load(self, key: Any) -> Any:
        try:
            if (entry := self._files.load(key)) is None:
                return None
            checksum, content = entry
            if checksum != hashlib.sha256(_SOURCES + content).digest():
                return None
            compiled_for, code = pickle.loads(content)
            return code if compiled_for == key else None
        except Exception:  # Damage shows as almost any kind of error.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save(self, key: Any, code: Any) -> None:
        with contextlib.suppress(Exception):  # a full disk, or a damaged index that is read-only
            content = pickle.dumps((key, code))
            self._files.save(key, (hashlib.sha256(_SOURCES + content).digest(), content))


def keep_on_disk(kernel: Any) -> None:
    cache_through(kernel, _CheckedFiles)

"""Finding or fetching a data set's files."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.request import urlopen

import torch

from pyg_spectral.recommend.storage import replacing


def folder_of(root: str | os.PathLike, names: Sequence[str]) -> str:
    """Return `root` if the files lie there, else PyG's `root/raw`."""
    return str(root if all(Path(root, name).exists() for name in names) else Path(root, "raw"))


def download(url: str, paths: Sequence[str]) -> None:
    """Fetch the missing files, each whole or not at all."""
    for path in map(Path, paths):
        if not path.exists():
            source = f"{url}/{path.name}"
            print(f"Downloading {source}", file=sys.stderr)
            try:
                with replacing(path) as partial:
                    torch.hub.download_url_to_file(source, str(partial))
                    with urlopen(source) as response:  # torch.hub would keep a file that was cut.
                        if response.length not in (None, partial.stat().st_size):
                            raise OSError("the download was cut short")
            except OSError as error:
                raise OSError(
                    f"Could not fetch {source} ({error}); put the file at {path}"
                ) from error

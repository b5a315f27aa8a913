"""Finds and reads the files that some paths stand for."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rackwise.manifests import _documents, _limits, _slurm
from rackwise.manifests._errors import ManifestError, show

_SUFFIXES = (".yaml", ".yml", ".json", ".conf")
_CHUNK_BYTES = 1 << 20


def contents(path: str) -> Iterator[tuple[str, bytes]]:
    """The name and the bytes of a file, of each manifest in a folder, or of standard input."""
    name = "<stdin>" if path == "-" else path
    try:
        if path == "-":
            yield name, _read(sys.stdin.buffer)
            return
        if not path or "\0" in path:
            raise ManifestError(f"{show(path)} is not a path; name a file, a folder or -")
        for file in _files_under(path) if Path(path).is_dir() else [Path(path)]:
            name = str(file)
            with file.open("rb") as stream:
                _documents.check_size(os.fstat(stream.fileno()).st_size)
                yield name, _read(stream)
    except OSError as error:
        raise ManifestError(
            f"cannot be read: {error.strerror}; check the path and its permissions",
            file=str(error.filename or name),
        ) from None
    except ManifestError as error:
        error.file = name
        raise


class Includes:
    """Opens the files that one topology.conf includes."""

    def __init__(self) -> None:
        self._left = _limits.INCLUDED_FILES

    def __call__(self, path: Path) -> str:
        self._left -= 1
        if self._left < 0:
            raise ManifestError(f"includes over {_limits.INCLUDED_FILES:,} files; join some")
        if not path.is_file():
            raise ManifestError(
                f"the included file {show(str(path))} is not there; copy it too, or change the path"
            )
        [(_, data)] = contents(str(path.absolute()))
        return _documents.decode(data)


def _files_under(folder: str) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [
            Path(parent, name)
            for name in names
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".")
        ]
    # Other programs' settings end in .conf too.
    files = [f for f in files if f.suffix.lower() != ".conf" or "topology" in f.name.lower()]
    if not files:
        raise ManifestError("holds no .yaml, .yml, .json or topology.conf file; check the path")
    # Slurm reads a part only where it is included, and topology.conf only without topology.yaml.
    spare = {
        f.with_suffix(".conf").resolve()
        for f in files
        if f.name == "topology.yaml" and _is_slurms(f)
    }
    for file in (f for f in files if f.suffix.lower() == ".conf"):
        parts = _slurm.included(_text_of(file), str(file))
        spare |= {part.resolve() for part in parts if part.is_file()} - {file.resolve()}
    return sorted([f for f in files if f.resolve() not in spare] or files)


def _text_of(file: Path) -> str:
    """Empty if it is no text. That is an error once the file is read for its objects."""
    try:
        with file.open("rb") as stream:
            return _documents.decode(_read(stream))
    except ManifestError:
        return ""


def _is_slurms(file: Path) -> bool:
    try:
        return _slurm.is_topology_yaml(_documents.documents(_text_of(file)))
    except ManifestError:
        return False


def _read(stream: BinaryIO) -> bytes:
    chunks, size = [], 0
    while chunk := stream.read(_CHUNK_BYTES):
        size += len(chunk)
        _documents.check_size(size)
        chunks.append(chunk)
    return b"".join(chunks)

"""Reads zip archives, HDF5 files and arrays that may come from anyone.

None of them may name another file, or ask for much more memory than its own size.
"""

import io
import json
import math
import os
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .arrays import row_slices
from .errors import InputError
from .paths import reading
from .process import retry_on_parser_race

_MAX_EXPANSION = 20  # We never compress, and zipping a file again shrinks its text 5 times.
_SMALL_BYTES = 1 << 20
_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED
_LOCAL_HEADER = struct.Struct("<26x2H")  # It ends with the sizes of a name and of extra fields.


@contextmanager
def naming_damage(path: str, advice: str = "") -> Iterator[None]:
    """Turns whatever a parser raises into an `InputError` that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{path!r} is damaged: {cause:.200}{advice}") from error


@contextmanager
def open_archive(path: str, advice: str = "") -> Iterator[zipfile.ZipFile]:
    """Yields a zip archive, unless it is damaged or would unpack to a huge size."""
    with reading(path):
        file = open(path, "rb")  # noqa: SIM115
    with file, naming_damage(path, advice), zipfile.ZipFile(file) as archive:
        members, size = archive.infolist(), os.path.getsize(path)
        if sum(each.file_size for each in members) > _MAX_EXPANSION * size + _SMALL_BYTES:
            raise ValueError(f"it would unpack to over {_MAX_EXPANSION} times its size")
        for member in members:
            if member.compress_type not in _METHODS:
                raise ValueError(f"{member.filename!r:.60} has an unusual compression")
            archive.open(member).close()  # That compares its two headers.
        yield archive


def check_members(archive: zipfile.ZipFile) -> None:
    if damaged := archive.testzip():
        raise ValueError(f"{damaged!r:.60} does not match its checksum")


def read_json(archive: zipfile.ZipFile, member: str) -> Any:
    with archive.open(member) as file:  # Without a size, zlib would unpack a lying member whole.
        return json.loads(file.read(archive.getinfo(member).file_size + 1))


def add_json(path: str, member: str, content: object) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(member, json.dumps(content, indent=1))


def open_in_place(archive: zipfile.ZipFile, member: str) -> Any:
    """Opens a member for h5py. To seek, `zipfile` would read it again from its start."""
    info, file = archive.getinfo(member), archive.fp
    if info.compress_type != zipfile.ZIP_STORED or file is None:
        return archive.open(info)
    file.seek(info.header_offset)
    skipped = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
    size = min(info.file_size, info.compress_size)
    return _FileSlice(file, file.tell() + skipped, size)


class _FileSlice(io.RawIOBase):
    """A range of a file's bytes, with the methods that h5py needs of a file."""

    def __init__(self, file: Any, start: int, size: int) -> None:
        self._file, self._start, self._size = file, start, size
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        count = self._file.readinto(memoryview(buffer)[: max(0, self._size - self._position)])
        self._position += count
        return count


@contextmanager
def open_hdf5(name: str, file: IO[bytes]) -> Iterator[Any]:
    """Yields an HDF5 file whose every array is stored in it, whole and in one piece."""
    import h5py  # Only now, since most commands have no use for it.

    def problem_of(path: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return f"{path!r:.60} is a link"
        if not isinstance(array := opened[path], h5py.Dataset):
            return None
        if array.external or array.is_virtual:
            return f"{path!r:.60} is stored in another file"
        offset, stored = array.id.get_offset(), array.id.get_storage_size()
        if array.nbytes and (offset is None or stored != array.nbytes or offset + stored > size):
            return f"{path!r:.60} is not stored whole and uncompressed"
        return None

    size = file.seek(0, os.SEEK_END)
    with h5py.File(file, "r") as opened:
        if problem := opened.visititems_links(problem_of):
            raise InputError(f"the weights in {name!r} are refused: {problem}")
        yield opened


def write_npy(file: IO[bytes], array: NDArray) -> None:
    """Like `np.save`, but a slice of rows at a time."""
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for rows in row_slices(lines := np.atleast_1d(array)):
        file.write(lines[rows].tobytes())


class StoredArray:
    """A `.npy` stream of `size` bytes. Each slice of rows must begin where the last one ended."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        def read_header() -> tuple[tuple[int, ...], bool, np.dtype]:
            file.seek(0)
            np.lib.format.read_magic(file)
            return np.lib.format.read_array_header_1_0(file)

        self._file = file
        self.shape, is_transposed, self.dtype = retry_on_parser_race(read_header)
        cells = math.prod(self.shape) if min(self.shape, default=1) > 0 else -1
        if is_transposed or file.tell() + cells * self.dtype.itemsize != size:
            raise ValueError(f"an array of the shape {self.shape!s:.60} does not fill its file")

    def __getitem__(self, rows: slice) -> NDArray:
        return self._read((rows.stop - rows.start, *self.shape[1:]))

    def whole(self) -> NDArray:
        return self._read(self.shape)

    def _read(self, shape: tuple[int, ...]) -> NDArray:
        data = self._file.read(math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)


def open_array(archive: zipfile.ZipFile, member: str) -> StoredArray:
    return StoredArray(archive.open(member), archive.getinfo(member).file_size)

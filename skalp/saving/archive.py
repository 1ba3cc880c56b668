"""The file: a NumPy ``.npz`` archive of plain arrays and one JSON header."""

import io
import json
import os
import re
import zipfile
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import read_array

from .atomic import open_atomically
from .schema import FORMAT

Arrays = dict[str, Any]

#: How the header refers to an array; see ``codec.Encoder``.
_ARRAY_REFERENCE = re.compile(r'\["(?:array|scalar|tensor)", "(array_\d+)"\]')


def write_archive(path: str | os.PathLike, header: dict[str, Any], arrays: Arrays) -> None:
    """Replace ``path`` atomically."""
    text = json.dumps({"format": FORMAT, **header}).encode()
    with open_atomically(path) as file:
        np.savez_compressed(file, skalp=np.frombuffer(text, np.uint8), **arrays)


def read_archive(path: str | os.PathLike) -> tuple[dict[str, Any], Arrays]:
    with open(path, "rb") as file:
        try:
            header, arrays = _read_members(file)
            is_newer = header["format"] > FORMAT
            if header["format"] < 1:
                raise ValueError(f"its format is {header['format']}.")
        except MemoryError:
            raise
        except Exception as error:  # zipfile and each of its decompressors have their own exception types.
            raise ValueError(f"{path} is truncated, damaged or not a skalp model: {error}") from error
    if is_newer:
        raise ValueError(
            f"{path} has format {header['format']}, but this skalp reads only up to {FORMAT}. Upgrade skalp."
        )
    return header, arrays


def _read_members(file: BinaryIO) -> tuple[dict[str, Any], Arrays]:
    # np.load parses a member before its CRC is checked, and skips the check if it stops before the end.
    with zipfile.ZipFile(file) as archive:
        arrays = {
            name.removesuffix(".npy"): read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
        }
    text = arrays.pop("skalp").tobytes().decode()
    # The ZIP central directory has no checksum, so damage to it can hide members.
    if missing_names := set(_ARRAY_REFERENCE.findall(text)) - arrays.keys():
        raise ValueError(f"the member {min(missing_names)}.npy is missing.")
    return json.loads(text), arrays

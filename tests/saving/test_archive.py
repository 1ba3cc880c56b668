import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import skalp
from skalp.saving import archive
from skalp.saving.codec import Encoder
from skalp.saving.schema import FORMAT

FORMATS_DIRECTORY = Path(__file__).parent / "formats"


def flip_each_bit(data):
    for index, bit in np.ndindex(len(data), 8):
        yield data[:index] + bytes([data[index] ^ 1 << bit]) + data[index + 1 :]


def zero_each_block(data):
    for index in range(len(data) - 12):  # 12 bytes cover a member's CRC and both of its sizes.
        yield data[:index] + bytes(12) + data[index + 12 :]


def truncate_at_each_byte(data):
    for index in range(len(data)):
        yield data[:index]


def describe_arrays(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@pytest.mark.filterwarnings("ignore:Overlapped entries")
@pytest.mark.parametrize("damage", [flip_each_bit, zero_each_block, truncate_at_each_byte])
def test_a_damaged_archive_is_rejected_or_read_intact(tmp_path, damage):
    path, encode = tmp_path / "model.skalp", Encoder()
    # The first member exceeds zipfile's read buffer, so a partial read would not verify its CRC.
    header = {"values": encode([np.ones(3000), torch.ones(2), np.float32(3)])}
    archive.write_archive(path, header, encode.arrays)
    expected = {"format": FORMAT, **header}, describe_arrays(encode.arrays)
    for data in damage(path.read_bytes()):
        path.write_bytes(data)
        try:
            actual_header, arrays = archive.read_archive(path)
        except ValueError as error:
            assert "truncated, damaged" in str(error)
        else:
            assert (actual_header, describe_arrays(arrays)) == expected


def test_a_damaged_shape_is_detected_by_the_crc(tmp_path):
    path = tmp_path / "model.skalp"
    with path.open("wb") as file:  # Uncompressed, so that the shape can be edited in place.
        np.savez(file, skalp=np.frombuffer(b'{"format": 2}', np.uint8), array_0=np.ones(3000))
    path.write_bytes(path.read_bytes().replace(b"(3000,)", b"(1000,)"))
    with pytest.raises(ValueError, match=r"truncated, damaged.*CRC"):
        archive.read_archive(path)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_missing_member_is_detected_in_each_format(tmp_path, version):
    path = tmp_path / "model.skalp"
    with zipfile.ZipFile(FORMATS_DIRECTORY / f"{version}.skalp") as original:
        members = {name: original.read(name) for name in original.namelist()}
    for missing_name in members:
        with zipfile.ZipFile(path, "w") as damaged:
            for name in members.keys() - {missing_name}:
                damaged.writestr(name, members[name])
        with pytest.raises(ValueError, match="truncated, damaged"):
            skalp.load(path)

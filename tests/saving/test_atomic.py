import os
import stat
import struct

import pytest

from skalp.saving import archive
from skalp.saving.atomic import open_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires POSIX permissions")
requires_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="requires chown")


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def write_labelled_archive(path):
    archive.write_archive(path, {"label": "new"}, {})


@pytest.fixture
def path(tmp_path):
    previous_umask = os.umask(0o022)
    path = tmp_path / "model.skalp"
    path.write_bytes(b"old")
    yield path
    os.umask(previous_umask)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400], ids=oct)
def test_overwrite_preserves_the_mode_and_updates_the_modification_time(path, mode):
    path.chmod(mode)
    os.utime(path, (0, 0))
    write_labelled_archive(path)
    assert get_mode(path) == mode
    assert path.stat().st_mtime > 0
    assert archive.read_archive(path)[0]["label"] == "new"


def test_a_new_file_follows_the_umask(path):
    path.unlink()
    os.umask(0o027)
    write_labelled_archive(path)
    assert get_mode(path) == 0o640


def test_the_temporary_file_is_never_more_permissive_than_the_target(path, monkeypatch):
    modes, original_open = [], os.open

    def record_mode(*args, **kwargs):
        descriptor = original_open(*args, **kwargs)
        modes.append(get_mode(descriptor))
        return descriptor

    path.chmod(0o600)
    monkeypatch.setattr(os, "open", record_mode)
    with open_atomically(path) as file:
        modes.append(get_mode(file.fileno()))
    assert [mode & ~0o600 for mode in modes] == [0, 0]


@requires_root
def test_overwrite_preserves_the_owner_and_group(path):
    os.chown(path, 1234, 5678)
    write_labelled_archive(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@requires_root
def test_group_permissions_are_cleared_if_the_group_cannot_be_preserved(path, monkeypatch):
    def deny_chown(*args):
        raise PermissionError

    os.chown(path, -1, 5678)
    path.chmod(0o660)
    monkeypatch.setattr(os, "chown", deny_chown)
    write_labelled_archive(path)
    assert get_mode(path) == 0o600


@pytest.mark.parametrize("kind", ["access", "default"])
def test_overwrite_preserves_the_access_control_list(path, kind):
    def read_attributes():
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}

    # Linux's encoding of user::rw-, user:1234:r--, group::---, mask::r--, other::---.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path if kind == "access" else path.parent, f"system.posix_acl_{kind}", acl)
    except AttributeError, OSError:
        pytest.skip("requires POSIX ACLs")
    expected = read_attributes()
    write_labelled_archive(path)
    assert read_attributes() == expected


@pytest.mark.parametrize("is_dangling", [False, True])
def test_a_symbolic_link_is_followed(path, is_dangling):
    link = path.parent / "links" / "latest.skalp"
    link.parent.mkdir()
    link.symlink_to(f"../{path.name}")
    path.chmod(0o600)
    if is_dangling:
        path.unlink()
    write_labelled_archive(link)
    assert link.is_symlink()
    assert archive.read_archive(path)[0]["label"] == "new"
    assert get_mode(path) == (0o644 if is_dangling else 0o600)


@pytest.mark.parametrize(
    ("create_target", "message"),
    [
        (os.mkdir, "not a regular file"),
        (lambda path: os.mkfifo(path), "not a regular file"),
        (lambda path: os.symlink(path, path), "symbolic links"),
    ],
    ids=["directory", "fifo", "link_cycle"],
)
def test_only_a_regular_file_is_replaced(path, create_target, message):
    path.unlink()
    create_target(path)
    with pytest.raises(OSError, match=message):
        write_labelled_archive(path)
    assert os.listdir(path.parent) == [path.name]
    assert not path.is_file()

"""Atomic replacement of a file that preserves its permissions."""

import contextlib
import functools
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def open_atomically(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces ``path``, or its symbolic link's target, if the block succeeds."""
    target = Path(os.path.realpath(path, strict=os.path.ALLOW_MISSING))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: the directory {target.parent} does not exist.")
    is_overwrite = target.exists()
    if is_overwrite and not target.is_file():
        raise OSError(f"Cannot save to {path}: it is not a regular file.")
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.part")
    # Permissions are checked only on open, so a later chmod would not exclude an existing reader.
    opener = functools.partial(os.open, mode=stat.S_IWUSR if is_overwrite else 0o666)
    try:
        with open(temporary_path, "xb", opener=opener) as file:
            if is_overwrite:
                _copy_permissions(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, mode and access control list, as far as the process is allowed to."""
    status = source.stat()
    if hasattr(os, "chown"):
        for owner_and_group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(destination, *owner_and_group)
    if hasattr(os, "removexattr"):  # An ACL inherited from the directory may grant more than the source's.
        with contextlib.suppress(OSError):
            os.removexattr(destination, "system.posix_acl_access")
    with contextlib.suppress(PermissionError):  # File systems such as FAT reject chmod.
        if destination.stat().st_gid == status.st_gid:
            shutil.copystat(source, destination)
        else:  # The source's group permissions must not apply to a different group.
            destination.chmod(stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)

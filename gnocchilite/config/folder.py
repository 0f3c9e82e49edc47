"""A data folder: an installation on SQLite and files, as `serve` makes and `backup` writes."""

import contextlib
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from gnocchilite.config.loader import Config
from gnocchilite.model.errors import Misconfigured

USUAL_DATA_DIR = Path("gnocchilite-data")
INDEX, STORAGE, INCOMING = "index.db", "storage", "incoming"
# A backup is written in a data folder within. Renaming that commits it, and then its entries move up.
PARTIAL_BACKUP, COMPLETE_BACKUP = "backup.partial", "backup.complete"


def with_data_dir(config: Config, folder: Path | None, *, may_create: bool) -> Config:
    """With the stores that it leaves out in `folder`. If it has no indexer, the default is the usual one."""
    if folder is None:
        if "url" in config.values.get("indexer", {}):
            return config
        folder = _usual_folder(config, may_create=may_create)
    folder = folder.expanduser().absolute()
    make_whole(folder)
    placed = placed_in(folder, config)
    if placed is not config and may_create:
        try:
            # A folder that holds other things too, such as a home, is not ours to close. Its stores are.
            if not folder.is_dir() or all(map(_is_of_data_folder, os.listdir(folder))):
                make_private_folder(folder)
        except OSError as error:
            raise Misconfigured(f"cannot use {folder} as the data folder: {error.strerror}") from None
    elif placed is not config and not folder.is_dir():
        raise Misconfigured(f"--data-dir: {folder} is no folder; `serve` or `upgrade` would create it")
    return placed


def _usual_folder(config: Config, *, may_create: bool) -> Path:
    for folder in (USUAL_DATA_DIR, config.resolve(str(USUAL_DATA_DIR))):
        if folder.is_dir():
            return folder
    # A file that names other stores has more likely lost its indexer than meant one in this folder.
    if config.values.get("storage") or config.values.get("incoming"):
        raise Misconfigured("[indexer] url is not set; set it, or name a folder for SQLite with --data-dir")
    if not may_create:
        raise Misconfigured(
            f"there is no {USUAL_DATA_DIR} here: create it with `gnocchilite upgrade`, "
            "name another data folder with --data-dir, or set [indexer] url"
        )
    return USUAL_DATA_DIR


def _is_of_data_folder(name: str) -> bool:
    return name.startswith((INDEX, STORAGE, INCOMING, "backup.", "lost+found"))


def make_private_folder(path: Path | str) -> None:
    """Create it if it is missing, and keep the host's other users out of it."""
    os.makedirs(path, stat.S_IRWXU, exist_ok=True)
    make_private(path)


def make_private(path: Path | str) -> None:
    """A folder that is shared by design, such as /tmp or another user's volume, is left as it is."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if mode & (stat.S_IRWXG | stat.S_IRWXO) and not mode & stat.S_ISVTX:
        with contextlib.suppress(PermissionError):
            os.chmod(path, mode & stat.S_IRWXU)


def placed_in(folder: Path, config: Config) -> Config:
    """Give a place to each store that the configuration leaves out. The sacks follow the storage."""
    from sqlalchemy import URL

    placed = config
    if "url" not in config.values.get("indexer", {}):
        placed = placed.replace("indexer", url=URL.create("sqlite", database=str(folder / INDEX)))
    if not config.values.get("storage"):
        placed = placed.replace("storage", driver="file", file_basepath=folder / STORAGE)
        if not config.values.get("incoming"):
            placed = placed.replace("incoming", driver="file", file_basepath=folder / INCOMING)
    return placed


def make_whole(folder: Path) -> None:
    """Before opening a folder: finish a backup into it that was interrupted after its commit."""
    if (folder / COMPLETE_BACKUP).is_dir():
        with locked(folder):
            move_backup_up(folder)
    if (folder / PARTIAL_BACKUP).is_dir() and not (folder / INDEX).exists():
        raise Misconfigured(f"the backup in {folder} is unfinished; run `gnocchilite backup` again")


def move_backup_up(folder: Path) -> None:
    """Let a complete backup, if there is one, replace what the folder held. Safe to interrupt and repeat."""
    complete = folder / COMPLETE_BACKUP
    if not complete.is_dir():
        return
    if (complete / INDEX).exists():
        for suffix in ("-wal", "-shm"):
            (folder / f"{INDEX}{suffix}").unlink(missing_ok=True)
    for entry in sorted(complete.iterdir()):
        if (folder / entry.name).is_dir():
            shutil.rmtree(folder / entry.name)
        entry.replace(folder / entry.name)
    complete.rmdir()


@contextlib.contextmanager
def locked(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Keeps out other backups and restores. A failure of the folder becomes a message."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            yield
        finally:
            os.close(descriptor)
    except BlockingIOError:
        raise Misconfigured(f"another backup or restore is using {folder}") from None
    except OSError as error:
        raise Misconfigured(f"cannot use {error.filename or folder}: {error.strerror}") from error

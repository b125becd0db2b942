"""Data sets from the Hub, unpacked. Any number of jobs may ask for one at once."""

import zipfile
import zlib
from pathlib import Path

from s3t import log
from s3t.errors import S3TError
from s3t.storage.files import PARTIAL, remove
from s3t.storage.folders import LOCK
from s3t.storage.hub import check_reachable, download
from s3t.storage.locking import locked

LONGEST_DOWNLOAD = 7 * 24 * 3600  # seconds
FETCHED = ".s3t-fetched"
QUESTION_FILES = ("*.json", "*.parquet")


def is_fetched(folder: Path) -> bool:
    """Whether everything was downloaded and unpacked. The Hub isn't asked about it again."""
    return (folder / FETCHED).exists()


def download_dataset(repo: str, revision: str | None, folder: Path, *, whole: bool) -> Path:
    """Download a data set's questions, and its videos too if `whole`. A call that was cut short resumes."""
    if is_fetched(folder):
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f".{folder.name}{LOCK}"), LONGEST_DOWNLOAD):
        if not is_fetched(folder):
            download(repo, "dataset", revision, None if whole else QUESTION_FILES, local_dir=folder)
            if whole:
                for archive in [*folder.glob("*.zip"), *folder.glob("*/*.zip")]:
                    _unpack(archive)
                _mark_fetched(repo, revision, folder)
    return folder


def _mark_fetched(repo: str, revision: str | None, folder: Path) -> None:
    """Without a network, the Hub's client hands back whatever is in the folder, which may be a part."""
    try:
        check_reachable(repo, "dataset", revision)
    except S3TError:
        log.warning("The Hub can't be reached, so %s is used as it is, and may be incomplete.", folder)
    else:
        (folder / FETCHED).touch()


def _unpack(archive: Path) -> None:
    """Files are unpacked aside and then moved, so that none is ever half-written under its own name."""
    done = archive.with_suffix(".unpacked")
    if done.exists():
        return
    log.info("Unpacking %s", archive.name)
    draft = archive.with_name(f"{PARTIAL}{archive.stem}")
    remove(draft)
    try:
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(draft)
    except (zipfile.BadZipFile, zlib.error) as error:
        archive.unlink()
        raise S3TError(f"{archive} was damaged ({error}), and is deleted. Run this again to download it.") from None
    for file in [path for path in draft.rglob("*") if path.is_file()]:
        target = archive.parent / file.relative_to(draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)
    remove(draft)
    done.touch()

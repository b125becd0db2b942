"""Finding a model's or a data set's files, here or on the Hugging Face Hub."""

import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import errors, repo_info, snapshot_download
from huggingface_hub.utils import http_backoff  # type: ignore[attr-defined]

from s3t.messages import S3TError, first_line, log
from s3t.storage.files import PARTIAL, remove
from s3t.storage.folders import LOCK
from s3t.storage.formats import Stored
from s3t.storage.locking import NO_FLOCK, locked

T = TypeVar("T")
RETRIES = 3
SETTINGS_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.py")
WEIGHT_FILES = ("*.safetensors",)
LONGEST_DOWNLOAD = 7 * 24 * 3600  # seconds
FETCHED = ".s3t-fetched"  # marks a data set as downloaded and unpacked. The Hub isn't asked about it again.
QUESTION_FILES = ("*.json", "*.parquet")


class WeightIndex(Stored):
    """A sharded model's `model.safetensors.index.json`."""

    remedy = "Download the model again."

    weight_map: dict[str, str]


def check_reachable(repo: str, kind: str, revision: str | None) -> list[str]:
    """Refuse a repository that the Hub doesn't hand out, and otherwise return the names of its files."""
    info = _ask_hub(repo_info, repo, kind, revision)
    return [file.rfilename for file in getattr(info, "siblings", None) or ()]


def _ask_hub(function: Callable[..., T], repo: str, kind: str, revision: str | None, **options: Any) -> T:
    """Call a function of the Hub's client. Any failure becomes one sentence with its fix."""
    try:
        return _with_retries(lambda: function(repo, repo_type=kind, revision=revision, **options))
    except Exception as error:  # the client's, its HTTP library's or the disk's
        raise S3TError(_explain(error, repo, kind, revision)) from None


def _with_retries(call: Callable[[], T]) -> T:
    """The client retries only some of its requests. After any other, its backoff waits until the Hub answers."""
    for _ in range(RETRIES):
        try:
            return call()
        except Exception as error:
            http_error = _http_error_in(error)
            if http_error is None or not _is_transient(http_error.response.status_code):
                raise
            request = http_error.response.request
            is_file = "/api/" not in request.url.path  # which the wait mustn't download
            http_backoff("HEAD" if is_file else "GET", str(request.url), headers=request.headers)
    return call()


def _is_transient(status: int) -> bool:
    return status == 429 or status >= 500


def _http_error_in(error: BaseException | None) -> errors.HfHubHTTPError | None:
    """Find the Hub's own answer among an error's causes. The client wraps it as "not in the local cache"."""
    while error is not None and not isinstance(error, errors.HfHubHTTPError):
        error = error.__cause__
    return error


def _explain(error: BaseException, repo: str, kind: str, revision: str | None) -> str:
    error = _http_error_in(error) or error
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else 0
    subject = f"The {kind} '{repo}'"
    if status == 429:
        return (
            f"The Hub limits the rate of requests (429), so the {kind} '{repo}' can't be fetched now. Wait a few"
            " minutes, or run `hf auth login` for a higher limit. Many jobs can share one `s3t fetch`."
        )
    if _is_transient(status):
        return f"The Hub has a server error ({status}), so the {kind} '{repo}' can't be fetched now. Try again later."
    if isinstance(error, OSError) and error.errno in NO_FLOCK:
        return f"{subject} can't be fetched without file locks. Put HF_HOME and S3T_CACHE_DIR on a disk with them."
    if isinstance(error, errors.GatedRepoError):
        return f"{subject} is gated: accept its terms on huggingface.co, then run `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{subject} has no revision '{revision}': check the revision."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (401, 403, 404):
        return f"{subject} was not found as a folder or on the Hub: check the name, or log in if it's private."
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{subject} can't be saved to {error.filename}: {error.strerror}."
    return (
        f"{subject} isn't wholly downloaded, and the Hub can't be reached (offline?): run `s3t fetch` where there is"
        f" a network, which resumes, or name a folder. The client said: {first_line(error)}."
    )


def model_folder(model: str, revision: str | None = None, *, weights: bool = True) -> Path:
    """The folder of a model, which is downloaded if `model` is a hub id. Anything that isn't a model is refused."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        patterns = SETTINGS_FILES + WEIGHT_FILES if weights else SETTINGS_FILES
        only = {"allow_patterns": list(patterns), "ignore_patterns": ["*/*"]}
        folder = Path(_ask_hub(snapshot_download, model, "model", revision, **only))
    if (folder / "adapter_config.json").exists():
        raise S3TError(f"'{model}' is an adapter. Pass it as --adapter, and its base as --model.")
    if not (folder / "config.json").exists():
        raise S3TError(f"'{model}' has no config.json, so it is not a transformers model. Check the name.")
    if weights and not any(folder.glob("*.safetensors")):
        raise S3TError(f"'{model}' has no .safetensors weights, and s3t unpickles nothing. Download or convert them.")
    if weights and not has_weights(folder):
        raise S3TError(f"'{model}' lacks some of the weight files that its index names. Fetch or copy it again.")
    return folder


def has_weights(folder: Path) -> bool:
    """Whether every file of the model's weights is there. A download that was cut short leaves some out."""
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists() or not index.exists():
        return any(folder.glob("*.safetensors"))
    return all((folder / name).exists() for name in WeightIndex.read(index)["weight_map"].values())


def commit_of(folder: Path) -> str | None:
    """The Hub's commit, if the folder is one of its snapshots."""
    return folder.name if folder.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", folder.name) else None


def download_dataset(repo: str, revision: str | None, folder: Path, *, whole: bool) -> Path:
    """Download a data set's questions, and its videos too if `whole`. A call that was cut short resumes."""
    if (folder / FETCHED).exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.with_name(f".{folder.name}{LOCK}"), LONGEST_DOWNLOAD):
        if (folder / FETCHED).exists():  # by the job that held the lock
            return folder
        patterns = None if whole else list(QUESTION_FILES)
        _ask_hub(snapshot_download, repo, "dataset", revision, allow_patterns=patterns, local_dir=folder)
        if whole:
            for archive in [*folder.glob("*.zip"), *folder.glob("*/*.zip")]:
                _unpack(archive)
            try:  # without a network, the client hands back whatever is in the folder, which may be a part
                check_reachable(repo, "dataset", revision)
                (folder / FETCHED).touch()
            except S3TError:
                log.warning("The Hub can't be reached, so %s is used as it is, and may be incomplete.", folder)
    return folder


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

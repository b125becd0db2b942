"""Finding a model's or a data set's files, here or on the Hugging Face Hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import repo_info, snapshot_download
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    HFValidationError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)

from s3t.errors import S3TError, first_line
from s3t.storage.formats import WeightIndex

SETTINGS_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.py")
WEIGHT_FILES = ("*.safetensors",)


def download(
    repo: str,
    kind: str,
    revision: str | None = None,
    patterns: Sequence[str] | None = None,
    *,
    subfolders: bool = True,
    local_dir: Path | None = None,
) -> Path:
    """A repository's files that match `patterns`. Any failure becomes one sentence with its fix."""
    try:
        return Path(
            snapshot_download(
                repo,
                repo_type=kind,
                revision=revision,
                allow_patterns=list(patterns) if patterns else None,
                ignore_patterns=None if subfolders else ["*/*"],
                local_dir=local_dir,
            )
        )
    except Exception as error:  # the client's, its HTTP library's or the disk's
        raise S3TError(_explain(error, repo, kind, revision)) from None


def check_reachable(repo: str, kind: str, revision: str | None) -> None:
    """That the Hub answers, and has this repository."""
    try:
        repo_info(repo, repo_type=kind, revision=revision)
    except Exception as error:
        raise S3TError(_explain(error, repo, kind, revision)) from None


def _explain(error: BaseException, repo: str, kind: str, revision: str | None) -> str:
    if isinstance(error.__cause__, HfHubHTTPError):  # the client wraps a refusal as "not in the local cache"
        error = error.__cause__
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
    if isinstance(error, GatedRepoError):
        return f"The {kind} '{repo}' is gated: accept its terms on huggingface.co, then run `hf auth login`."
    if isinstance(error, RevisionNotFoundError):
        return f"The {kind} '{repo}' has no revision '{revision}': check the revision."
    if isinstance(error, RepositoryNotFoundError | HFValidationError) or status in (401, 403, 404):
        return (
            f"The {kind} '{repo}' was not found as a folder or on the Hub: check the name, or log in if it's private."
        )
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"The {kind} '{repo}' can't be saved to {error.filename}: {error.strerror}."
    return (
        f"The {kind} '{repo}' isn't wholly downloaded, and the Hub can't be reached (offline?): run `s3t fetch` where"
        f" there is a network, which resumes, or name a folder. The client said: {first_line(error)}."
    )


def model_folder(model: str, revision: str | None = None, *, weights: bool = True) -> Path:
    """A local folder as it is, or a hub id's snapshot, once it is known to hold a model."""
    folder = Path(model).expanduser()
    if not folder.is_dir():
        folder = download(model, "model", revision, SETTINGS_FILES + WEIGHT_FILES * weights, subfolders=False)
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
    """Every file of them, so not after a download that was cut short."""
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists() or not index.exists():
        return any(folder.glob("*.safetensors"))
    return all((folder / name).exists() for name in WeightIndex.read(index)["weight_map"].values())


def commit_of(folder: Path) -> str | None:
    """The Hub's commit, if the folder is one of its snapshots."""
    return folder.name if folder.parent.name == "snapshots" and re.fullmatch("[0-9a-f]{40}", folder.name) else None

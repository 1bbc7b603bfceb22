"""Locate a model in a directory, in the download cache or on the Hugging Face hub, in that order."""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from prefer.core.errors import InputError, ModelError, require_extra
from prefer.core.progress import Progress
from prefer.models.local.checkpoint import (
    CONFIG_FILES,
    SENTENCE_MODULE_PATTERNS,
    TOKENIZER_FILES,
    UNSCALED_REVISION_SUFFIX,
    WEIGHTS_FILE,
    WEIGHTS_INDEX_FILE,
    Checkpoint,
)

_MODEL_NAME_HINT = (
    "Pass a Hugging Face id such as google/flan-t5-base, a model directory, "
    "or openai:NAME, ollama:NAME or anthropic:NAME."
)
_LISTING_TIMEOUT_SECONDS = 20


class _HubUnreachableError(ModelError):
    """The hub cannot be reached, or its files cannot be stored."""


def inspect_checkpoint(name: str, revision: str = "") -> Checkpoint:
    """Locate a model and raise if it is unusable. At most its configuration is downloaded."""
    require_extra("local", f"The local model {name}", "torch", "transformers")
    revision = revision.removesuffix(UNSCALED_REVISION_SUFFIX)
    directory = Path(name).expanduser()
    if directory.is_dir():
        checkpoint = _inspect_directory(directory.resolve(), revision)
    elif name.startswith((".", "~")) or directory.is_absolute():
        raise InputError(f"The model directory {name} does not exist. {_MODEL_NAME_HINT}")
    else:
        checkpoint = _inspect_repository(name, revision)
    if "auto_map" in checkpoint.config and not _is_builtin_architecture(checkpoint):
        raise InputError(
            f"{name} requires code from its own repository, which prefer never runs. Choose another model, "
            "or serve this one and pass it as openai:NAME with --base-url."
        )
    return checkpoint


def download_checkpoint(
    name: str, revision: str, progress: Progress, include_sentence_modules: bool = False
) -> Checkpoint:
    """Return the model with all required files on disk, downloading those that are missing."""
    checkpoint = inspect_checkpoint(name, revision)
    lacks_modules = include_sentence_modules and not checkpoint.has_sentence_modules
    if Path(checkpoint.name).is_absolute() or (_is_complete(checkpoint) and not lacks_modules):
        return checkpoint
    from huggingface_hub import snapshot_download

    small_files = [*CONFIG_FILES, *TOKENIZER_FILES, *SENTENCE_MODULE_PATTERNS]
    with _translate_hub_errors(name):
        patterns = small_files + checkpoint.weight_files
        files = snapshot_download(name, revision=checkpoint.revision, allow_patterns=patterns, dry_run=True)
        if byte_count := sum(file.file_size or 0 for file in files if file.will_download):
            megabytes = max(byte_count / 1e6, 1)
            progress.print_note(f"Downloading {name} ({megabytes:,.0f} MB). This happens once.")
            progress.start_activity(f"Downloading {name}")
        # Weights come last, so an interrupted download never leaves a checkpoint that looks complete.
        _download_files(name, checkpoint.revision, small_files)
        return _download_files(name, checkpoint.revision, checkpoint.weight_files)


def _inspect_directory(directory: Path, revision: str) -> Checkpoint:
    checkpoint = Checkpoint(str(directory), directory)
    _validate_files(str(directory), bool(checkpoint.config), checkpoint.has_weights, checkpoint.has_tokenizer)
    fingerprint = checkpoint.compute_fingerprint(SENTENCE_MODULE_PATTERNS)
    # A classifier with format 1 pooling has a fingerprint without the sentence-transformers files.
    if revision and revision != fingerprint and revision != checkpoint.compute_fingerprint():
        raise ModelError(
            f"The model in {directory} has changed since the classifier was fitted (expected fingerprint "
            f"{revision}, got {fingerprint}). Restore it, or refit."
        )
    return replace(checkpoint, revision=revision or fingerprint)


def _inspect_repository(name: str, revision: str) -> Checkpoint:
    """Read the cache's directories directly, because importing the hub's HTTP client is slow."""
    from huggingface_hub import constants

    repository = Path(constants.HF_HUB_CACHE, "models--" + name.replace("/", "--"))
    paths = sorted(repository.glob("snapshots/*/config.json"), key=lambda path: -path.lstat().st_mtime)
    snapshots = {path.parent.name: Checkpoint(name, path.parent, path.parent.name) for path in paths}
    reference = repository / "refs" / (revision or "main")
    snapshot = snapshots.get(reference.read_text() if reference.is_file() else revision)
    if snapshot and _is_complete(snapshot):
        return snapshot
    from huggingface_hub import model_info

    try:
        with _translate_hub_errors(name):
            listing = model_info(name, revision=revision or None, timeout=_LISTING_TIMEOUT_SECONDS)
            files = {file.rfilename for file in listing.siblings or []}
            has_weights = WEIGHTS_FILE in files or WEIGHTS_INDEX_FILE in files
            _validate_files(name, "config.json" in files, has_weights, not files.isdisjoint(TOKENIZER_FILES))
            return _download_files(name, revision, ["config.json", WEIGHTS_INDEX_FILE])
    except _HubUnreachableError:
        # A revision that was downloaded by commit hash has no main reference, so use the latest.
        if revision or (snapshot := next(filter(_is_complete, snapshots.values()), None)) is None:
            raise
        return snapshot


def _download_files(name: str, revision: str, patterns: list[str]) -> Checkpoint:
    from huggingface_hub import snapshot_download

    directory = Path(snapshot_download(name, revision=revision or None, allow_patterns=patterns))
    return Checkpoint(name, directory, revision=directory.name)


def _is_complete(checkpoint: Checkpoint) -> bool:
    return checkpoint.has_weights and checkpoint.has_tokenizer


def _is_builtin_architecture(checkpoint: Checkpoint) -> bool:
    """Look for the architecture's module without importing transformers."""
    package, module = find_spec("transformers"), str(checkpoint.config.get("model_type")).replace("-", "_")
    return bool(package and package.origin and (Path(package.origin).parent / "models" / module).is_dir())


def _validate_files(name: str, has_config: bool, has_weights: bool, has_tokenizer: bool) -> None:
    if not has_config:
        raise InputError(f"{name} has no config.json, so it is not a transformers model. {_MODEL_NAME_HINT}")
    if not has_weights:
        raise InputError(
            f"{name} has no complete safetensors weights. Other formats are not loaded, because a pickle "
            "can execute code. Choose another model, or convert this one to safetensors."
        )
    if not has_tokenizer:
        raise InputError(f"{name} has no tokenizer.json. Save its tokenizer, or choose another model.")


@contextmanager
def _translate_hub_errors(name: str) -> Generator[None]:
    """Convert the hub client's exceptions to ``PreferError``, and hide its progress bars."""
    from huggingface_hub import errors
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            yield
    except errors.GatedRepoError:
        raise InputError(f"{name} is gated. Accept its terms on the hub, then run: hf auth login") from None
    except errors.RevisionNotFoundError:
        raise ModelError(f"The hub no longer has the fitted revision of {name}. Refit.") from None
    except errors.RepositoryNotFoundError, errors.HFValidationError:
        raise InputError(f"There is no model called {name!r}, or it is private. {_MODEL_NAME_HINT}") from None
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise InputError(f"{name!r} is not accessible (HTTP {status}). {_MODEL_NAME_HINT}") from None
        raise _HubUnreachableError(f"The hub returned HTTP {status} for {name}. Try again later.") from None
    except (OSError, errors.HTTPError) as error:  # type: ignore[attr-defined]  # from the hub's HTTP client
        raise _HubUnreachableError(
            f"Files of {name} are not on this machine and could not be downloaded ({error}). "
            "Check the network, the free disk space and HF_HUB_OFFLINE, or pass a model directory."
        ) from None
    except OverflowError:  # the socket module rejects a timeout that does not fit a C integer
        raise InputError(
            f"Cannot download {name}: HF_HUB_ETAG_TIMEOUT or HF_HUB_DOWNLOAD_TIMEOUT is too large. "
            "Set it to a number of seconds such as 30."
        ) from None

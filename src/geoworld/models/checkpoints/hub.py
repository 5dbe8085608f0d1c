"""Downloading a checkpoint's files from the Hugging Face hub.

transformers is only ever given the resulting directory. Given a hub name with ``.bin`` weights,
it asks a conversion service to open a pull request on that repository.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, snapshot_download

from geoworld.files import describe_write_error


def download_snapshot(
    name: str, revision: str | None, patterns: list[str], is_complete: Callable[[Path], bool]
) -> Path:
    """Return the directory of the files that match `patterns`; offline if it `is_complete`."""
    download = partial(snapshot_download, name, revision=revision, allow_patterns=patterns)
    try:
        with suppress(errors.LocalEntryNotFoundError):
            if is_complete(directory := Path(download(local_files_only=True))):
                return directory
        return Path(download())
    except (OSError, errors.HFValidationError) as error:
        raise explain_hub_error(name, error) from None


def download_first_file(name: str, commit: str, file_names: Sequence[str]) -> None:
    """Download the first of `file_names` that the repository has, into its directory."""
    for file_name in file_names:
        try:
            hf_hub_download(name, file_name, revision=commit)
            return
        except errors.RemoteEntryNotFoundError:
            continue
        except OSError as error:
            raise explain_hub_error(name, error) from None
    raise OSError(f"Cannot load the model {name!r}: it has none of {', '.join(file_names)}.")


def explain_hub_error(name: str, error: BaseException) -> OSError:
    """Turn a chain of the hub's errors into one message with the cause and the remedy."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None:
        chain.append(cause)
    statuses = [getattr(getattr(link, "response", None), "status_code", None) for link in chain]

    def has_cause(*kinds: type[BaseException]) -> bool:
        return any(isinstance(link, kinds) for link in chain)

    if has_cause(errors.GatedRepoError) or 403 in statuses:
        reason = (
            "the hub denies access. If it is gated, accept its licence at "
            f"https://huggingface.co/{name} and run `hf auth login`."
        )
    elif has_cause(errors.RevisionNotFoundError):
        reason = "it has no such revision. Give a branch, a tag or a full commit hash."
    elif has_cause(errors.RepositoryNotFoundError, errors.HFValidationError):
        reason = (
            "it is neither a directory nor a model on the hub. Check the spelling; for a private "
            "model, run `hf auth login`."
        )
    elif has_cause(errors.LocalEntryNotFoundError):
        reason = (
            "it is not downloaded and the hub cannot be reached. Connect, with HF_HUB_OFFLINE "
            "unset, or give a directory."
        )
    else:
        reason = describe_write_error(error, "the hub cache (HF_HOME)") or str(error)
    return OSError(f"Cannot load the model {name!r}: {reason}")

"""Downloads from the model hub."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vild.schemas.errors import VildError
from vild.schemas.folder import Folder
from vild.schemas.records import Record
from vild.schemas.table import read_record

# Configurations and tokenizers' vocabularies: neither weights nor code.
_SMALL_FILES = (".json", ".txt", ".model")
_OFFLINE = "For a machine without internet, run `vild fetch` on one that has it, and share HF_HOME."


class _Files(Record):
    names: tuple[str, ...]


def hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def hub_file(repository: str, name: str, if_absent: str = "") -> Path:
    """A file of the Hugging Face hub. Once it is downloaded, nothing is asked of the network.

    `if_absent` is the advice for a repository that has no such file.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with _downloading(f"{name} of {repository}", if_absent):
        cached = try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))


def hub_folder(repository: str) -> Path:
    """A folder with a repository's small files. Once they are downloaded, nothing is asked of the network.

    Given a repository's name in its place, transformers would call the hub at every start.
    """
    from huggingface_hub import list_repo_files, snapshot_download, try_to_load_from_cache

    # Beside the files, so that an offline machine needs only the hub's cache.
    cache, entry = Folder.at(hub_cache() / f"models--{repository.replace('/', '--')}"), "vild-files.json"
    if (files := read_record(cache, entry, _Files)) is None:
        with _downloading(repository):
            names = list_repo_files(repository)
        files = _Files(names=tuple(name for name in names if name.endswith(_SMALL_FILES) and "/" not in name))
        with suppress(OSError):  # a shared cache may be read-only
            cache.write(entry, files.to_bytes())
    paths = [try_to_load_from_cache(repository, name) for name in files.names]
    if paths and all(isinstance(path, str) for path in paths):
        return Path(str(paths[0])).parent
    with _downloading(repository):
        return Path(snapshot_download(repository, allow_patterns=list(files.names)))


@contextmanager
def _downloading(what: str, if_absent: str = "") -> Iterator[None]:
    from huggingface_hub import constants
    from huggingface_hub.errors import RemoteEntryNotFoundError

    constants.HF_HUB_DISABLE_TELEMETRY = True  # read at each request; keeps versions out of its headers
    try:
        yield
    except RemoteEntryNotFoundError as error:
        raise VildError(f"There is no {what} on huggingface.co. {if_absent}".strip()) from error
    except Exception as error:  # the hub's client raises its own kinds and those of its HTTP library
        reason = str(error).strip().partition("\n")[0]
        raise VildError(
            f"Cannot download {what} from huggingface.co: {reason.rstrip('.')}. {_OFFLINE}"
        ) from error

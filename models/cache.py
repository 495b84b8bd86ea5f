"""This machine's cache of small things that can be made again, and downloads from the model hub."""

import os
from pathlib import Path

from platformdirs import user_cache_dir

from vild.schemas.errors import VildError
from vild.schemas.folder import Folder


def cache_folder(name: str) -> Folder:
    return Folder.at(os.environ.get("VILD_CACHE") or user_cache_dir("vild")) / name


def hub_file(repository: str, name: str) -> Path:
    """A file of the Hugging Face hub. Once it is downloaded, nothing is asked of the network."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    constants.HF_HUB_DISABLE_TELEMETRY = (
        True  # read at each request; keeps library versions out of its headers
    )
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub's client raises its own kinds and those of its HTTP library
        reason = str(error).strip().splitlines()[0]
        raise VildError(f"Cannot download {name} of {repository} from huggingface.co: {reason}") from error

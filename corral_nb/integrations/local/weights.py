"""Find, download and convert the weights of a local model."""

from __future__ import annotations

import hashlib
import re
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from corral_nb.files import cache

GRANITE = "ibm-granite/granite-4.0-350m"
SHORT_NAMES = {"": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "granite": GRANITE}
# A model that is always fetched at one commit is known by that, so its stored replies need no download.
PINNED_COMMITS = {GRANITE: "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2"}
_SETTINGS = ["config.json", "tokenizer.json", "tokenizer_config.json"]
# The other files of each checkpoint that we convert. By name, since a mirror of the hub may serve no listing.
_CHECKPOINTS = {
    GRANITE: ["chat_template.jinja", "model.safetensors"],
    "huggingfacetb/smollm2-135m-instruct": ["model.safetensors"],
    "huggingfacetb/smollm2-360m-instruct": ["model.safetensors"],
    "huggingfacetb/smollm2-1.7b-instruct": ["model.safetensors"],
    "huggingfacetb/smollm3-3b": ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"],
}
_CHOICES = (
    "Give local/granite, local/<path>.gguf, local/<owner>/<repo> with GGUF files, or local/<owner>/<repo>/<file>.gguf."
)


def _stored(source: str) -> Path:
    return cache("models") / (re.sub(r"[^\w.-]", "--", source).removesuffix(".gguf") + ".gguf")


def cached_weights(source: str) -> Path | None:
    """The GGUF file, if it is on this machine already."""
    return next((path for path in (Path(source).expanduser(), _stored(source)) if path.is_file()), None)


def fetch_weights(source: str) -> Path:
    """The GGUF file for a path or a hub repo. The file appears in the cache only once it is whole."""
    if not (path := cached_weights(source)):
        if not re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.gguf)(/.+\.gguf)?", source):
            raise FileNotFoundError(f"No model file {source}. {_CHOICES}")
        path = _stored(source)
        with FileLock(path.with_suffix(".lock")):
            if not path.is_file():
                _download(source, path)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path} is no GGUF file. {_CHOICES}")
    return path


def _download(source: str, target: Path) -> None:
    import huggingface_hub as hub

    owner, name, *inside = source.split("/", 2)
    repo, partial = f"{owner}/{name}", target.with_suffix(".partial")
    try:
        if own_files := _CHECKPOINTS.get(source.lower()):
            from corral_nb.integrations.local.convert import convert

            commit = PINNED_COMMITS.get(source.lower())
            files = [hub.hf_hub_download(repo, file, revision=commit) for file in (*_SETTINGS, *own_files)]
            convert(Path(files[0]).parent, partial)
        else:
            file = inside[0] if inside else _pick(repo, hub.list_repo_files(repo))
            Path(hub.hf_hub_download(repo, file, local_dir=target.with_suffix(".download"))).replace(partial)
        partial.replace(target)
    except (OSError, hub.errors.EntryNotFoundError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise OSError(
            f"Could not get {source}: {reason} Check the name, the network and the disk. {_CHOICES}"
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def _pick(repo: str, files: list[str]) -> str:
    models = [file for file in files if file.endswith(".gguf") and "mmproj" not in file]
    for quant in ("q4_k_m", "q4_0", ""):
        if len(matching := [file for file in models if quant in file.lower()]) == 1:
            return matching[0]
    found = f"several GGUF files: {', '.join(models)}" if models else "no GGUF file"
    raise ValueError(f"{repo} has {found}. {_CHOICES}")


def weights_digest(path: Path) -> str:
    status = path.stat()
    return _digest(path, status.st_size, status.st_mtime_ns)


@lru_cache
def _digest(path: Path, size: int, modified: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

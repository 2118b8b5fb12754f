"""Finds or downloads the embedded model's files."""

import json
from importlib.util import find_spec
from pathlib import Path

from orchestrator.errors import ConfigError
from orchestrator.llm.transport import Failure, Progress

_WANTED = ["*.json", "*.safetensors", "*.jinja"]
# Repositories keep other runtimes' copies in subfolders.
_UNWANTED = ["*/*"]


def require_runtime() -> None:
    if not all(map(find_spec, ["mistralrs", "huggingface_hub", "lingua"])):
        raise ConfigError(
            "No model is available. Set a provider's key, such as OPENAI_API_KEY or ANTHROPIC_API_KEY, or install "
            "the embedded model with `pip install '.[local]'` in Triago's source folder."
        )


def on_disk(name: str) -> Path | None:
    """The folder of a complete model, without touching the network."""
    require_runtime()
    folder = Path(name).expanduser()
    if folder.is_dir() or name.startswith(("/", ".", "~")):
        if not _complete(folder):
            raise Failure("error", f"{folder} is not a folder with config.json, tokenizer.json and safetensors weights")
        return folder.absolute()
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:
        raise Failure("error", f"'{name}' is neither a folder nor a name on Hugging Face") from None
    return Path(config).parent if isinstance(config, str) and _complete(Path(config).parent) else None


def fetch(name: str, progress: Progress) -> Path:
    if folder := on_disk(name):
        return folder
    from huggingface_hub import snapshot_download

    progress.notice(f"Downloading {name} from Hugging Face. This happens once.")
    progress.update("")
    try:
        folder = Path(snapshot_download(name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
    except Exception as error:
        # The hub's client raises its own errors, its HTTP library's and the file system's.
        raise Failure("unreachable", f"the download failed ({' '.join(str(error).split())[:300]})") from None
    if not _complete(folder):
        raise Failure("error", f"{name} has no config.json, tokenizer.json and safetensors weights")
    return folder


def context_window(folder: Path) -> int | None:
    try:
        return int(json.loads((folder / "config.json").read_bytes())["max_position_embeddings"])
    except (ValueError, KeyError, TypeError):
        return None


def _complete(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return all(
        (folder / name).exists() for name in ["config.json", "tokenizer.json", "tokenizer_config.json", *weights]
    )

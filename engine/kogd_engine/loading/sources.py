"""From a model's name to its files. This module needs no torch.

A name is a folder, a GGUF file, or `OWNER/REPO[:TYPE][@REVISION]` on the hub. Each leads to a folder with the model's
tokenizer and chat template; for a GGUF model, `GgufModel.of(folder)` then tells the rest.
"""

import os
from pathlib import Path

from kogd_engine.core import Progress
from kogd_engine.errors import EngineError, ModelUnavailableError
from kogd_engine.loading.files import is_whole
from kogd_engine.loading.gguf.description import GgufPart, describe
from kogd_engine.loading.gguf.file_names import choose_files, is_gguf_name, missing_part, model_stem, parts_of
from kogd_engine.loading.gguf.header import MAGIC
from kogd_engine.loading.hub import HubModel


def fetch_description(model: str | Path) -> Path:
    """The model's folder, with all but the weights: a model that cannot run is refused before the long download."""
    return _local_folder(model) or HubModel.parse(model).fetch_description()


def fetch_weights(model: str | Path, folder: Path, progress: Progress) -> None:
    """Reports the size before the first byte is fetched, so that `progress` can refuse it with an `EngineError`."""
    if needs_download(model, folder):
        HubModel.parse(model).fetch_weights(folder, progress)


def needs_download(model: str | Path, folder: Path) -> bool:
    return not is_whole(folder) and _local_folder(model) is None


def is_downloaded(model: str | Path) -> bool:
    """Whether the model can be loaded with no network. It asks the hub nothing."""
    try:
        return bool(_local_folder(model) or HubModel.parse(model).cached_folder())
    except ModelUnavailableError:  # such as a damaged file in the cache, which loading it will name
        return False


def _local_folder(model: str | Path) -> Path | None:
    """None if the name can only mean a model on the hub."""
    path, choice = Path(os.path.expanduser(model)), None  # noqa: PTH111, since pathlib raises for an unknown user
    if not os.path.exists(path) and ":" in path.name:  # noqa: PTH110, since pathlib raises for a name that is too long
        name, _, choice = path.name.rpartition(":")
        path = path.parent / name
    try:
        if os.path.isdir(path):  # noqa: PTH112
            return _folder_of_directory(path, choice)
        if choice is None and path.is_file() and (is_gguf_name(path.name) or _begins_as_gguf(path)):
            return _folder_of_gguf([path.with_name(name) for name in parts_of(path.name)])
    except OSError as error:
        raise EngineError(f"Cannot read {error.filename or path}: {error.strerror}. Check the name.") from error
    # A relative path to a file often has the form of an id, and would be looked for on the hub.
    if choice is None and is_gguf_name(path.name):
        raise ModelUnavailableError(f"There is no file {model}. Check the path, or name OWNER/REPO:TYPE on the hub.")
    if os.path.isfile(path):  # noqa: PTH113
        if choice is not None:
            raise ModelUnavailableError(f"{path} is a file, which has only one type. Leave out the colon and the type.")
        raise ModelUnavailableError(f"{model} is neither a folder nor a GGUF file. Name the checkpoint's folder.")
    return None


def _folder_of_directory(directory: Path, choice: str | None) -> Path:
    names = [path.name for path in directory.iterdir()]
    if choice is not None or not any(map(is_gguf_name, names)):  # Large releases keep each type in a folder of its own.
        names += [f"{path.parent.name}/{path.name}" for path in directory.glob("*/*") if is_gguf_name(path.name)]
    # GGUF conversions often keep the original's config, so only the weights tell what a folder holds.
    if choice is None and (any(name.endswith(".safetensors") for name in names) or not any(map(is_gguf_name, names))):
        return directory
    return _folder_of_gguf([directory / name for name in choose_files(names, choice, str(directory))])


def _folder_of_gguf(paths: list[Path]) -> Path:
    for path in paths:
        if not path.exists():
            raise missing_part(path.name, path.parent)
    # A link keeps its own name, since that is how the other parts are found.
    parts = [GgufPart.on_disk(path.parent.resolve() / path.name) for path in paths]
    return describe(parts, model_stem(paths[0].name) or "model")


def _begins_as_gguf(path: Path) -> bool:
    """Ollama and the hub's cache keep such files under their hashes."""
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC

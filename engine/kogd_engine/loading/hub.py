"""Turns a model's name into a local folder, and downloads only what is not there yet."""

import contextlib
import http.client
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from kogd_engine.core import Progress
from kogd_engine.errors import EngineError, ModelUnavailableError, first_line
from kogd_engine.loading.checkpoint import open_checkpoint

_DESCRIPTION_FILES = [
    *("config.json", "generation_config.json", "model.safetensors.index.json"),
    *("tokenizer*.json", "chat_template.jinja", "additional_chat_templates/*.jinja"),
]


def fetch_description(model: str | Path) -> Path:
    """The model's folder, with all but the weights: a model that cannot run is refused before the long download."""
    with _hub_errors(model):
        if (folder := Path(model).expanduser()).is_dir():
            return folder
        # A relative path to a file often has the form of an id, and would be looked for on the hub.
        if folder.suffix.lower() == ".gguf":
            raise EngineError(f"{model} is a GGUF file, which is not supported. Name a safetensors checkpoint.")
        if folder.is_file():
            raise errors.HFValidationError
        cached = huggingface_hub.try_to_load_from_cache(_hub_id(model), "tokenizer.json")
        if isinstance(cached, str) and _is_whole(Path(cached).parent):
            return Path(cached).parent
        folder = Path(huggingface_hub.snapshot_download(str(model), allow_patterns=_DESCRIPTION_FILES, **_reporting()))
    if not (folder / "config.json").exists():
        raise EngineError(f"{model} has no config.json. Name a model in transformers' format, not GGUF or an adapter.")
    return folder


def fetch_weights(model: str | Path, folder: Path, progress: Progress) -> None:
    """Reports the size before the first byte is fetched, so that `progress` can refuse it with an `EngineError`."""
    if Path(model).expanduser().is_dir() or _is_whole(folder):
        return
    names = [path.name for path in open_checkpoint(folder).weight_files() if not path.exists()]
    # A snapshot's folder is named after its commit, and the weights must be that commit's.
    files: dict[str, Any] = {"repo_id": str(model), "revision": folder.name, "allow_patterns": names}
    with _hub_errors(model):
        listing = huggingface_hub.snapshot_download(**files, dry_run=True, **_reporting())
        total_bytes = sum(file.file_size for file in listing)
        progress("download", 0, total_bytes)
        _delete_abandoned_downloads(folder.parents[1])
        huggingface_hub.snapshot_download(**files, **_reporting(lambda done: progress("download", done, total_bytes)))


def _delete_abandoned_downloads(repository: Path) -> None:
    """A process that is killed leaves its partial files, which the hub's library neither resumes nor deletes."""
    for partial in repository.glob("blobs/*.*.incomplete"):
        lock = repository.parent / ".locks" / repository.name / f"{partial.name.partition('.')[0]}.lock"
        with contextlib.suppress(OSError), filelock.FileLock(lock, blocking=False):  # held during a live download
            partial.unlink()


def _hub_id(model: str | Path) -> str:
    if isinstance(model, Path):
        raise errors.HFValidationError
    huggingface_hub.utils.validate_repo_id(model)  # type: ignore[attr-defined]
    return model


def _is_whole(folder: Path) -> bool:
    return all(path.exists() for path in (folder / "config.json", *open_checkpoint(folder).weight_files()))


def _reporting(on_bytes: Callable[[int], None] | None = None) -> dict[str, Any]:
    """Arguments that send the hub's byte count to `on_bytes`, and nothing to the terminal."""
    # With Xet storage the hub counts bytes received, against a guessed total, and then, on a later bar, bytes written.
    byte_bars: list[object] = []

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            options.pop("name", None)
            if options.get("unit") == "B":
                byte_bars.append(self)
            super().__init__(*arguments, **options | {"file": io.StringIO(), "disable": False})

        def display(self, *arguments: Any, **options: Any) -> None:
            if on_bytes and byte_bars and self is byte_bars[-1] and self.total:
                on_bytes(int(self.n))

    return {"tqdm_class": Bar}


@contextlib.contextmanager
def _hub_errors(model: str | Path) -> Iterator[None]:
    try:
        yield
    except EngineError:
        raise
    except errors.HFValidationError as error:
        raise ModelUnavailableError(f"{model} is neither a folder nor a Hugging Face id. Check the name.") from error
    except errors.GatedRepoError as error:
        raise ModelUnavailableError(f"{model} is gated. Accept its terms on Hugging Face and set HF_TOKEN.") from error
    except errors.RepositoryNotFoundError as error:
        raise ModelUnavailableError(
            f"{model} is not a folder, and Hugging Face has no such model. Check the name, or set HF_TOKEN."
        ) from error
    except Exception as error:  # The hub passes on the errors of whichever HTTP and storage libraries it uses.
        cause, cure = _explained(error.__cause__ or error)
        raise ModelUnavailableError(f"Cannot download {model} ({cause}). {cure}, or name a folder.") from error


def _explained(error: BaseException) -> tuple[str, str]:
    """A cause and a cure. The hub's own words for a refusal may be no more than "403 Forbidden: None."."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is None:
        return first_line(error), "Check the name, the network and the free disk space"
    cause = f"the hub answered {status} {http.client.responses.get(status, '')}".strip()
    if status in (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN):
        return cause, "Check the name, and that HF_TOKEN and any proxy allow it"
    return cause, "Check the name and HF_ENDPOINT, or try again later"

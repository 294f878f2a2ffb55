"""Models on the Hugging Face hub. It downloads only what is not there yet, and needs no torch."""

import contextlib
import functools
import glob
import http.client
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import huggingface_hub
import msgspec
from huggingface_hub import constants, errors
from huggingface_hub.file_download import repo_folder_name
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, validate_repo_id  # type: ignore[attr-defined]
from tqdm import tqdm

from kogd_engine.core import Progress
from kogd_engine.errors import EngineError, ModelUnavailableError, first_line
from kogd_engine.loading.files import is_whole, weight_files
from kogd_engine.loading.gguf.description import Chunks, GgufModel, GgufPart, cache_entry, describe
from kogd_engine.loading.gguf.file_names import choose_files, is_gguf_name

_DESCRIPTION_FILES = [
    *("config.json", "generation_config.json", "model.safetensors.index.json"),
    *("tokenizer*.json", "chat_template.jinja", "additional_chat_templates/*.jinja"),
]
_NAME = re.compile(r"([^:@]+)(?::([^:@]+))?(?:@([^:@]+))?(?(2)|(?::([^:@]+))?)")  # the type may follow the revision
_WEB_ADDRESS = re.compile(r"(?:https?://|hf://|hf\.co/|huggingface\.co/)", re.IGNORECASE)
_LEAVES_CACHE = re.compile(r"@/|@.*\.\.")  # a revision becomes a path in the cache, and git allows neither of these


@dataclass(frozen=True)
class HubModel:
    name: str  # as the user gave it
    repository: str
    gguf_choice: str | None  # a type such as Q4_K_M, or a file's name
    revision: str

    @classmethod
    def parse(cls, model: str | Path) -> "HubModel":
        if _WEB_ADDRESS.match(str(model)):
            raise ModelUnavailableError(f"{model} is a web address. Name the model as OWNER/REPO or OWNER/REPO:TYPE.")
        with _hub_errors(model):
            if isinstance(model, Path) or not (match := _NAME.fullmatch(model)) or _LEAVES_CACHE.search(model):
                raise errors.HFValidationError
            validate_repo_id(match[1])
        return cls(model, match[1], match[2] or match[4], match[3] or "main")

    def cached_folder(self) -> Path | None:
        """The model's folder, if its weights have been downloaded."""
        with _hub_errors(self.name):
            snapshot = self._cached_snapshot()
            if not self.gguf_choice and (snapshot / "tokenizer.json").exists() and is_whole(snapshot):
                return snapshot
            try:
                names = choose_files(self._known_gguf_names(snapshot), self.gguf_choice, self.repository)
            except EngineError:
                return None
            return self._describe(snapshot, names, {}) if all((snapshot / name).exists() for name in names) else None

    def fetch_description(self) -> Path:
        if folder := self.cached_folder():
            return folder
        try:
            commit, sizes = self._listing()
        except ModelUnavailableError:
            if not self.gguf_choice and is_whole(snapshot := self._cached_snapshot()):  # it has no tokenizer.json
                return snapshot
            raise
        with _hub_errors(self.name):
            gguf_names = list(filter(is_gguf_name, sizes))
            if self.gguf_choice or (gguf_names and not any(name.endswith(".safetensors") for name in sizes)):
                snapshot = self._cache / "snapshots" / commit
                with _unusable_release():
                    names = choose_files(gguf_names, self.gguf_choice, self.repository)
                folder = self._describe(snapshot, names, sizes)
                cache_entry(str(snapshot)).write_bytes(msgspec.json.encode(gguf_names))
                if commit != self.revision:  # The hub's library records this only when it downloads by the revision.
                    self._reference.parent.mkdir(parents=True, exist_ok=True)
                    self._reference.write_text(commit)
                return folder
            if "config.json" not in sizes:
                raise EngineError(f"{self.name} has no config.json and no GGUF file. Name a model, not an adapter.")
            return self._download(self.revision, _DESCRIPTION_FILES)

    def fetch_weights(self, folder: Path, progress: Progress) -> None:
        if (model := GgufModel.of(folder)) and model.tokenizer_problem and not (folder / "tokenizer.json").exists():
            raise ModelUnavailableError(model.tokenizer_problem)
        # A snapshot's folder is named after its commit, and the weights must be that commit's.
        missing = [path.relative_to(self._cache / "snapshots") for path in weight_files(folder) if not path.exists()]
        if not missing:
            return
        commit, patterns = missing[0].parts[0], [glob.escape("/".join(path.parts[1:])) for path in missing]
        with _hub_errors(self.name):
            listing = huggingface_hub.snapshot_download(
                self.repository, revision=commit, allow_patterns=patterns, dry_run=True, **_reporting()
            )
            total_bytes = sum(file.file_size for file in listing)
            progress("download", 0, total_bytes)
            _delete_abandoned_downloads(self._cache)
            self._download(commit, patterns, lambda done: progress("download", done, total_bytes))

    @property
    def _cache(self) -> Path:
        name = repo_folder_name(repo_id=self.repository, repo_type="model")
        return Path(constants.HF_HUB_CACHE).expanduser().resolve() / name

    @property
    def _reference(self) -> Path:
        return self._cache / "refs" / self.revision

    def _cached_snapshot(self) -> Path:
        return self._cache / "snapshots" / (self._reference.read_text() if self._reference.is_file() else self.revision)

    def _listing(self) -> tuple[str, dict[str, int]]:
        """The revision's commit, and the size of each of its files."""
        with _hub_errors(self.name):
            timeout_s = constants.HF_HUB_ETAG_TIMEOUT
            commit = huggingface_hub.model_info(self.repository, revision=self.revision, timeout=timeout_s).sha or ""
            if not constants.REGEX_COMMIT_OID.fullmatch(commit):  # it becomes a folder's name
                raise ValueError(f"the hub gave {commit!r} as its commit")
            tree = huggingface_hub.list_repo_tree(self.repository, recursive=True, revision=commit)
            files = (file for file in tree if isinstance(file, huggingface_hub.RepoFile))
            return commit, {file.path: file.size for file in files}

    def _download(self, revision: str, patterns: list[str], on_bytes: Callable[[int], None] | None = None) -> Path:
        options = {"revision": revision, "allow_patterns": patterns, **_reporting(on_bytes)}
        return Path(huggingface_hub.snapshot_download(self.repository, **options))

    def _known_gguf_names(self, snapshot: Path) -> list[str]:
        """As the hub last listed them, so that a name means the same whatever else has been downloaded."""
        try:
            return msgspec.json.decode(cache_entry(str(snapshot)).read_bytes(), type=list[str])
        except (OSError, msgspec.DecodeError):  # Another program made the download.
            is_clear = self.gguf_choice or constants.HF_HUB_OFFLINE
            return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")] if is_clear else []

    def _describe(self, snapshot: Path, names: list[str], sizes: dict[str, int]) -> Path:
        parts = [
            GgufPart.on_disk(path, may_change=False)
            if (path := snapshot / name).exists()
            else GgufPart(path, sizes[name], functools.partial(self._stream, snapshot.name, name))
            for name in names
        ]
        with _unusable_release():
            return describe(parts, self.repository.rpartition("/")[2])

    def _stream(self, commit: str, name: str, offset: int) -> Chunks:
        url = huggingface_hub.hf_hub_url(self.repository, name, revision=commit)
        headers = build_hf_headers() | {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"}
        options: dict[str, Any] = {"follow_redirects": True, "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT}
        with huggingface_hub.get_session().stream("GET", url, headers=headers, **options) as response:
            hf_raise_for_status(response)
            unwanted_bytes = 0 if response.status_code == http.HTTPStatus.PARTIAL_CONTENT else offset
            for chunk in response.iter_bytes():
                yield chunk[unwanted_bytes:]
                unwanted_bytes = max(unwanted_bytes - len(chunk), 0)


def _delete_abandoned_downloads(repository: Path) -> None:
    """A process that is killed leaves its partial files, which the hub's library neither resumes nor deletes."""
    for partial in repository.glob("blobs/*.*.incomplete"):
        lock = repository.parent / ".locks" / repository.name / f"{partial.name.partition('.')[0]}.lock"
        with contextlib.suppress(OSError), filelock.FileLock(lock, blocking=False):  # held during a live download
            partial.unlink()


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
def _unusable_release() -> Iterator[None]:
    """A release that is damaged or incomplete is as good as absent, so that `auto` goes on to the next."""
    try:
        yield
    except EngineError as error:
        raise ModelUnavailableError(str(error)) from error


@contextlib.contextmanager
def _hub_errors(model: object) -> Iterator[None]:
    try:
        yield
    except EngineError:
        raise
    except errors.HFValidationError as error:
        raise ModelUnavailableError(f"{model} is neither a folder nor a Hugging Face id. Check the name.") from error
    except errors.GatedRepoError as error:
        raise ModelUnavailableError(f"{model} is gated. Accept its terms on Hugging Face and set HF_TOKEN.") from error
    except errors.RevisionNotFoundError as error:
        raise ModelUnavailableError(f"{model} names no branch, tag or commit. Check the part after the @.") from error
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

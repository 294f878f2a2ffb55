"""Settings: flags first, then KOGD_* variables, the user's config.toml, and the system's."""

import contextlib
import difflib
import hashlib
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from kogd import __version__
from kogd.config import paths, values
from kogd.config.agreement import daemon_digest, download_digest
from kogd.config.files import config_digest, config_text, sound_strings
from kogd.config.placement import Place, device_fault
from kogd.errors import KogdError
from kogd_comm.wire.messages import Purpose
from kogd_comm.wire.worker_messages import Load
from kogd_lsp.preferences import Preferences

CONFIG_VERSION = 1
DEFAULT_SOURCE = "default"
_URL_CREDENTIALS = re.compile(r"//[^/]*@")


@dataclass(frozen=True)
class _Definition:
    default: str
    parse: Callable[[str], Any]
    make_absolute: Callable[[str, Path], str] = lambda text, folder: text
    is_secret: bool = False


_DEFINITIONS = {
    "model": _Definition("auto", str, values.absolute_model),
    "refactor_model": _Definition("auto", str, values.absolute_model),
    "replicas": _Definition("1", values.count(1, 64)),
    "tp": _Definition("1", values.count(1, 16)),
    "device": _Definition("auto", values.device),
    "dtype": _Definition("auto", values.one_of("auto", "float32", "bfloat16", "float16")),
    "quantize": _Definition("none", values.quantization),
    "backend": _Definition("auto", values.one_of("auto", "mono", "graph", "torch")),
    "infill": _Definition("raw", values.one_of("raw", "chat")),
    "drafting": _Definition("true", values.switch),
    "kv_memory": _Definition("auto", values.size_bytes),
    "stall_timeout": _Definition("10s", values.duration_s),
    "hang_timeout": _Definition("2m", values.duration_s),
    "idle_unload": _Definition("auto", values.idle_s),
    "drain_timeout": _Definition("20s", values.duration_s),
    "listen": _Definition("", values.address, values.absolute_address),
    "connect": _Definition("", values.address, values.absolute_address),
    "http": _Definition("", values.host_and_port),
    "http_hosts": _Definition("", values.names),
    "upstream": _Definition("", values.base_url),
    "upstream_model": _Definition("", str),
    "upstream_key": _Definition("", values.bearer_token, is_secret=True),
    "upstream_format": _Definition("auto", str.lower),
    "upstream_suffix": _Definition("inline", values.one_of("inline", "apart")),
    "upstream_timeout": _Definition("30s", values.duration_s),
    "fallback_queue": _Definition("8", values.count(0, 100_000)),
    "exclude": _Definition("", values.names),
    "exclude_languages": _Definition("", values.names),
    "other_files": _Definition("true", values.switch),
    "anchor": _Definition("true", values.switch),
}


@dataclass(frozen=True)
class Choice:
    """A setting as a person would write it, and where it came from."""

    text: str
    source: str


@dataclass(frozen=True)
class UpstreamSettings:
    url: str
    model: str | None = None  # None takes the first that the server lists
    key: str | None = field(default=None, repr=False)
    format: str = "auto"
    suffix_apart: bool = False
    timeout_s: float = 30.0


@dataclass(frozen=True)
class Settings:
    model: str
    refactor_model: str
    replicas: int
    tp: int
    torchrun: Place | None  # where torchrun, and not the daemon, starts the ranks
    device: str
    dtype: str
    quantize: str | None
    backend: str
    infill: str
    drafting: bool
    kv_memory_bytes: int | None
    stall_timeout_s: float
    hang_timeout_s: float
    idle_unload_s: float | None  # None leaves it to how the daemon was started
    drain_timeout_s: float
    listen_ipc: Path | None  # None for the default socket, which a daemon that listens on TCP has as well
    listen_tcp: str | None
    connect: str | None
    http: tuple[str, int] | None
    http_hosts: tuple[str, ...]
    upstream: UpstreamSettings | None
    fallback_queue: int
    preferences: Preferences
    choices: Mapping[str, Choice]
    config_digest: str
    daemon_digest: str  # of all that shapes a daemon; a client agrees with a daemon that has the same
    download_digest: str  # they must also have the same of this, if the daemon's model has failed to load
    is_one_off: bool  # a variable makes the daemon differ from the one that the files describe
    has_one_off_upstream: bool
    slot: int = 1  # see `paths.SLOTS`

    @property
    def patience_s(self) -> float:
        """For a silent worker. The engine's own report of a stall says more than ours, so it must have time to come."""
        return max(self.hang_timeout_s, 2 * self.stall_timeout_s)

    @property
    def socket(self) -> Path:
        """The daemon's private socket. Asked for only where one is needed, since Windows has none."""
        return paths.slot_socket(self.listen_ipc or paths.default_socket(), self.slot)


def load_settings(flags: Mapping[str, str | None] | None = None, torchrun: Place | None = None) -> Settings:
    digest = config_digest()  # first, so that an edit made while we read makes the digest stale, not the settings
    files = [(path, _read_config(path)) for path in paths.config_files()]
    choices: dict[str, Choice] = {}
    parsed: dict[str, Any] = {}
    for name in _DEFINITIONS:
        choices[name], parsed[name] = _choose(name, (flags or {}).get(name), files)

    if torchrun is not None and choices["tp"].source == DEFAULT_SOURCE:
        choices["tp"], parsed["tp"] = Choice(str(torchrun.ranks), "torchrun"), torchrun.ranks
    _check_together(parsed, choices, torchrun)
    in_files = _values_in_files(files)
    own_digest = daemon_digest(parsed, os.environ, digest)
    listen: str = parsed["listen"] or ""
    is_ipc = listen.startswith(paths.IPC_SCHEME)
    return Settings(
        model=parsed["model"],
        refactor_model=parsed["refactor_model"],
        replicas=parsed["replicas"],
        tp=parsed["tp"],
        torchrun=torchrun,
        device=parsed["device"],
        dtype=parsed["dtype"],
        quantize=parsed["quantize"],
        backend=parsed["backend"],
        infill=parsed["infill"],
        drafting=parsed["drafting"],
        kv_memory_bytes=parsed["kv_memory"],
        stall_timeout_s=parsed["stall_timeout"],
        hang_timeout_s=parsed["hang_timeout"],
        idle_unload_s=parsed["idle_unload"],
        drain_timeout_s=parsed["drain_timeout"],
        listen_ipc=Path(listen.removeprefix(paths.IPC_SCHEME)) if is_ipc else None,
        listen_tcp=None if is_ipc else listen or None,
        connect=parsed["connect"],
        http=parsed["http"],
        http_hosts=parsed["http_hosts"] or (),
        upstream=_upstream(parsed) if parsed["upstream"] else None,
        fallback_queue=parsed["fallback_queue"],
        preferences=Preferences(
            exclude=parsed["exclude"] or (),
            exclude_languages=parsed["exclude_languages"] or (),
            other_files=parsed["other_files"],
            anchor=parsed["anchor"],
        ),
        choices=choices,
        config_digest=digest,
        daemon_digest=own_digest,
        download_digest=download_digest(),
        is_one_off=own_digest != daemon_digest(in_files, {}, digest),
        has_one_off_upstream=parsed["upstream"] not in (None, in_files["upstream"]),
    )


def for_automatic_daemon(settings: Settings, slot: int) -> Settings:
    """Callers of the HTTP address in the files have not chosen an upstream from a variable, and must not reach it."""
    withholds_http = settings.has_one_off_upstream and settings.choices["http"].source != _variable("http")
    return replace(settings, slot=slot, http=None if withholds_http else settings.http)


def _values_in_files(files: list[tuple[Path, dict[str, str]]]) -> dict[str, Any]:
    """What the settings would be without variables. A faulty value, which a variable hides, counts as the default."""
    parsed = {}
    for name in _DEFINITIONS:
        try:
            parsed[name] = _choose(name, None, files, reads_variable=False)[1]
        except KogdError:
            parsed[name] = _choose(name, None, [], reads_variable=False)[1]
    return parsed


def _variable(name: str) -> str:
    return f"KOGD_{name.upper()}"


def _check_together(parsed: Mapping[str, Any], choices: Mapping[str, Choice], torchrun: Place | None) -> None:
    def refuse(name: str, cure: str) -> NoReturn:
        raise KogdError(f"{name} cannot be {choices[name].text!r} (from {choices[name].source}): {cure}")

    if torchrun is not None:
        if parsed["tp"] != torchrun.ranks:
            refuse("tp", f"torchrun started {torchrun.ranks} ranks, so set that or leave tp out")
        if parsed["replicas"] > 1:
            refuse("replicas", "torchrun starts one group of ranks, so leave replicas out")
        if parsed["model"] == "none":
            refuse("model", "the ranks need a model, so name one or leave torchrun out")
    if cure := device_fault(parsed["device"], parsed["replicas"], torchrun.local_ranks if torchrun else parsed["tp"]):
        refuse("device", cure)
    if parsed["model"] == "upstream":
        refuse("model", "use none, to leave all work to the upstream")
    if parsed["refactor_model"] == "upstream" and not parsed["upstream"]:
        refuse("refactor_model", "set upstream too")


def _upstream(parsed: Mapping[str, Any]) -> UpstreamSettings:
    return UpstreamSettings(
        url=parsed["upstream"],
        model=parsed["upstream_model"],
        key=parsed["upstream_key"],
        format=parsed["upstream_format"],
        suffix_apart=parsed["upstream_suffix"] == "apart",
        timeout_s=parsed["upstream_timeout"],
    )


def salvage_address() -> str:
    """Where to look for the daemon when `load_settings` fails: a typo must not put a running one out of reach."""
    # Not the system's file: the faulty line may have overridden it, and a guess must not stop a team's daemon.
    user_file, _ = paths.config_files()
    files = [(user_file, sound_strings(user_file))]
    for name in ("connect", "listen"):
        address: str | None = _choose(name, None, [])[1]  # a bad variable stays an error: it names another daemon
        with contextlib.suppress(KogdError):
            address = _choose(name, None, files)[1]
        if address is not None and (name == "connect" or address.startswith(paths.IPC_SCHEME)):
            return address
    return address_of(paths.default_socket())


def load_order(settings: Settings, purpose: Purpose = "complete", replica: int = 0, rank: int = 0) -> Load:
    """For one process. A second model, for refactors, takes one rank on the first GPU."""
    completes = purpose == "complete"
    place = (settings.torchrun or Place(rank, settings.tp, rank, settings.tp)) if completes else Place(0, 1, 0, 1)
    seat = replica * place.local_ranks + place.local_rank
    kind, _, numbers = settings.device.partition(":")
    return Load(
        kogd_version=__version__,
        purpose=purpose,
        replicas=settings.replicas if completes else 1,
        rank=place.rank,
        ranks=place.ranks,
        seat=seat,
        seats=settings.replicas * place.local_ranks if completes else 1,
        model=settings.model if completes else settings.refactor_model,
        device=f"{kind}:{numbers.split(',')[seat]}" if numbers else kind,
        dtype=settings.dtype,
        quantize=settings.quantize,
        backend=settings.backend,
        kv_memory_bytes=settings.kv_memory_bytes if completes else None,
        stall_timeout_s=settings.stall_timeout_s,
    )


def address_of(socket: Path) -> str:
    return f"{paths.IPC_SCHEME}{socket}"


def _choose(
    name: str, flag: str | None, files: list[tuple[Path, dict[str, str]]], *, reads_variable: bool = True
) -> tuple[Choice, Any]:
    """The first source that has the setting, and the value parsed."""
    definition, variable = _DEFINITIONS[name], _variable(name)
    offers = [
        (flag, f"--{name.replace('_', '-')}", Path()),
        (os.environ.get(variable) if reads_variable else None, variable, Path()),
        *((content.get(name), str(path), path.parent) for path, content in files),
        (definition.default, DEFAULT_SOURCE, Path()),
    ]
    offer, source, folder = next((offer for offer in offers if offer[0] and offer[0].strip()), offers[-1])
    text = (offer or "").strip()
    try:
        text = definition.make_absolute(text, folder)
        value = definition.parse(text) if text else None
    except ValueError as cure:
        shown = "that" if definition.is_secret or _URL_CREDENTIALS.search(text) else repr(text)
        raise KogdError(f"{name} cannot be {shown} (from {source}): {cure}") from None
    if definition.is_secret and text:  # choices are printed, and two keys must still look different
        text = f"(hidden, {hashlib.sha256(text.encode()).hexdigest()[:6]})"
    return Choice(text, source), value


def _read_config(path: Path) -> dict[str, str]:
    try:
        table = tomllib.loads(config_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise KogdError(f'{path} is not valid TOML: {error}; write each setting as name = "value"') from None

    if str(version := table.pop("version", CONFIG_VERSION)) != str(CONFIG_VERSION):
        raise KogdError(f"{path} has version {version!r}, and this kogd reads version {CONFIG_VERSION}; upgrade kogd")
    settings = {}
    for key, value in table.items():
        name = key.replace("-", "_")  # as the flags spell it
        if name not in _DEFINITIONS:
            near = difflib.get_close_matches(name.lower(), _DEFINITIONS, n=1)
            cure = f"write {near[0]}" if near else "`kogd config` lists the names, which go under no [table]"
            raise KogdError(f"{path} has an unknown setting {key!r}; {cure}")
        if name in settings:
            raise KogdError(f"{path} sets {name} twice; remove one")
        settings[name] = _as_text(name, value, path)
    return settings


def _as_text(name: str, value: object, path: Path) -> str:
    """As the setting's variable would hold it."""
    parse = _DEFINITIONS[name].parse
    if parse is values.names and isinstance(value, list):
        if not all(isinstance(item, str) and len(values.names(item)) <= 1 for item in value):
            raise KogdError(f"{name} in {path} must list strings without commas outside braces; write ? for a comma")
        return ",".join(value)
    if parse is values.switch and isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise KogdError(f"{name} in {path} is not a string; put its value in quotes")
    return str(value)

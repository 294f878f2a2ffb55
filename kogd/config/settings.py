"""Settings: flags first, then KOGD_* variables, the user's config.toml, and the system's."""

import contextlib
import difflib
import hashlib
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NoReturn

from kogd import __version__
from kogd.config import paths, values
from kogd.config.agreement import daemon_digest, download_digest
from kogd.config.files import config_digest, config_text, salvage_strings
from kogd.config.placement import RankPlacement, device_error
from kogd.errors import KogdError
from kogd_comm.wire.messages import Purpose
from kogd_comm.wire.worker_messages import Load
from kogd_lsp.preferences import Preferences

CONFIG_VERSION = 1
DEFAULT_SOURCE = "default"
_URL_CREDENTIALS = re.compile(r"//[^/]*@")


@dataclass(frozen=True)
class _SettingDefinition:
    name: str  # in config.toml; also gives the flag's and the KOGD_* variable's
    default: str  # as a person would write it
    parse: Callable[[str], Any]
    make_absolute: Callable[[str, Path], str] = lambda text, folder: text
    is_secret: bool = False

    def value_of(self, text: str) -> Any:
        """An empty list of names is an empty tuple, and any other empty setting is None."""
        return self.parse(text) if text or self.parse is values.names else None


def _setting(name: str, default: str, parse: Callable[[str], Any], **options: Any) -> Any:
    """Declares a setting, and the dataclass field that holds its value."""
    definition = _SettingDefinition(name, default, parse, **options)
    return field(default=definition.value_of(default), repr=not definition.is_secret, metadata={"setting": definition})


@dataclass(frozen=True)
class SettingChoice:
    """A setting as a person would write it, and where it came from."""

    text: str
    source: str


@dataclass(frozen=True)
class UpstreamSettings:
    url: str = _setting("upstream", "", values.base_url)
    model: str | None = _setting("upstream_model", "", str)  # None takes the first that the server lists
    key: str | None = _setting("upstream_key", "", values.bearer_token, is_secret=True)
    format: str = _setting("upstream_format", "auto", str.lower)
    suffix_apart: bool = _setting("upstream_suffix", "inline", values.false_or_true("inline", "apart"))
    timeout_s: float = _setting("upstream_timeout", "30s", values.duration_s)


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str = _setting("model", "auto", str, make_absolute=values.absolute_model)
    refactor_model: str = _setting("refactor_model", "auto", str, make_absolute=values.absolute_model)
    edit_model: str = _setting("edit_model", "auto", str, make_absolute=values.absolute_model)  # for next edits
    edit_format: str = _setting("edit_format", "auto", str.lower)
    replicas: int = _setting("replicas", "1", values.count(1, 64))
    tp: int = _setting("tp", "1", values.count(1, 16))  # tensor parallelism: the ranks of each replica
    device: str = _setting("device", "auto", values.device)
    dtype: str = _setting("dtype", "auto", values.one_of("auto", "float32", "bfloat16", "float16"))
    quantize: str | None = _setting("quantize", "none", values.quantization)
    backend: str = _setting("backend", "auto", values.one_of("auto", "mono", "graph", "torch", "llama"))
    infill: str = _setting("infill", "raw", values.one_of("raw", "chat"))  # whether a FIM prompt goes in a chat turn
    drafting: bool = _setting("drafting", "true", values.switch)  # speculative decoding
    context_tokens: int | None = _setting("context_tokens", "auto", values.auto_or(values.count(128, 2**20)))
    kv_memory_bytes: int | None = _setting("kv_memory", "auto", values.size_bytes)
    stall_timeout_s: float = _setting("stall_timeout", "10s", values.duration_s)
    hang_timeout_s: float = _setting("hang_timeout", "2m", values.duration_s)
    idle_unload_s: float | None = _setting("idle_unload", "auto", values.idle_s)  # None: the daemon decides
    drain_timeout_s: float = _setting("drain_timeout", "20s", values.duration_s)
    listen: str | None = _setting("listen", "", values.address, make_absolute=values.absolute_address)
    connect: str | None = _setting("connect", "", values.address, make_absolute=values.absolute_address)
    http: tuple[str, int] | None = _setting("http", "", values.host_and_port)
    http_hosts: tuple[str, ...] = _setting("http_hosts", "", values.names)
    upstream: UpstreamSettings | None
    fallback_queue: int = _setting("fallback_queue", "8", values.count(0, 100_000))
    preferences: Preferences
    torchrun: RankPlacement | None  # set if torchrun, and not the daemon, starts the ranks
    choices: Mapping[str, SettingChoice]
    config_digest: str
    daemon_digest: str  # of all that shapes a daemon; a client agrees with a daemon that has the same
    download_digest: str  # they must also have the same of this, if the daemon's model has failed to load
    is_one_off: bool  # a variable makes the daemon differ from the one that the files describe
    has_one_off_upstream: bool
    slot: int = 1  # see `paths.SLOTS`
    is_standby: bool = False  # see `for_standby`

    @property
    def watchdog_s(self) -> float:
        """How long a busy worker may stay silent. Leaves time for the engine's more precise report of a stall."""
        return max(self.hang_timeout_s, 2 * self.stall_timeout_s)

    @property
    def listen_tcp(self) -> str | None:
        return None if (self.listen or "").startswith(paths.IPC_SCHEME) else self.listen

    @property
    def socket(self) -> Path:
        """The private socket, which a daemon that listens on TCP has too. Raises on Windows, which has none."""
        chosen = None if self.listen_tcp or not self.listen else Path(self.listen.removeprefix(paths.IPC_SCHEME))
        return paths.slot_socket(chosen or paths.default_socket(), self.slot)


def _definitions(group: Any) -> Iterator[_SettingDefinition]:
    for each in fields(group):
        if "setting" in each.metadata:
            yield each.metadata["setting"]
        elif group is Preferences:  # the language server declares these, as switches and lists of names
            is_switch = isinstance(each.default, bool)
            default = str(each.default).lower() if is_switch else ""
            yield _SettingDefinition(each.name, default, values.switch if is_switch else values.names)
        elif inner := {"upstream": UpstreamSettings, "preferences": Preferences}.get(each.name):
            yield from _definitions(inner)


DEFINITIONS = {definition.name: definition for definition in _definitions(Settings)}


def _field_values(group: Any, parsed: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: parsed[each.metadata["setting"].name] for each in fields(group) if "setting" in each.metadata}


def load_settings(flags: Mapping[str, str | None] | None = None, torchrun: RankPlacement | None = None) -> Settings:
    digest = config_digest()  # first, so that an edit made while we read makes the digest stale, not the settings
    files = [(path, _read_config(path)) for path in paths.config_files()]
    choices: dict[str, SettingChoice] = {}
    parsed: dict[str, Any] = {}
    for name in DEFINITIONS:
        choices[name], parsed[name] = _choose(name, (flags or {}).get(name), files)

    if torchrun is not None and choices["tp"].source == DEFAULT_SOURCE:
        choices["tp"], parsed["tp"] = SettingChoice(str(torchrun.ranks), "torchrun"), torchrun.ranks
    _check_together(parsed, choices, torchrun)
    in_files = _values_in_files(files)
    own_digest = daemon_digest(parsed, os.environ, digest)
    return Settings(
        **_field_values(Settings, parsed),
        upstream=UpstreamSettings(**_field_values(UpstreamSettings, parsed)) if parsed["upstream"] else None,
        preferences=Preferences(**{each.name: parsed[each.name] for each in fields(Preferences)}),
        torchrun=torchrun,
        choices=choices,
        config_digest=digest,
        daemon_digest=own_digest,
        download_digest=download_digest(),
        is_one_off=own_digest != daemon_digest(in_files, {}, digest),
        has_one_off_upstream=parsed["upstream"] not in (None, in_files["upstream"]),
    )


def reload_settings(settings: Settings) -> Settings:
    """The settings as the files now have them, under the same flags."""
    flags = {name: choice.text for name, choice in settings.choices.items() if choice.source == _flag(name)}
    return load_settings(flags, settings.torchrun)


def for_automatic_daemon(settings: Settings, slot: int) -> Settings:
    """Callers of the HTTP address in the files have not chosen an upstream from a variable, and must not reach it."""
    withholds_http = settings.has_one_off_upstream and settings.choices["http"].source != _variable("http")
    return replace(settings, slot=slot, http=None if withholds_http else settings.http)


def for_standby(settings: Settings) -> Settings:
    """For the daemon that answers while a team's is down. Code that was meant for the team stays on this machine."""
    return replace(
        settings,
        is_standby=True,
        upstream=None,
        http=None,
        refactor_model="none",
        edit_model="none",
        is_one_off=True,
        daemon_digest=f"standby {__version__} {settings.config_digest} {settings.model}",
    )


def _values_in_files(files: list[tuple[Path, dict[str, str]]]) -> dict[str, Any]:
    """What the settings would be without variables. A faulty value, which a variable hides, counts as the default."""
    parsed = {}
    for name in DEFINITIONS:
        try:
            parsed[name] = _choose(name, None, files, reads_variable=False)[1]
        except KogdError:
            parsed[name] = _choose(name, None, [], reads_variable=False)[1]
    return parsed


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _variable(name: str) -> str:
    return f"KOGD_{name.upper()}"


def _check_together(
    parsed: Mapping[str, Any], choices: Mapping[str, SettingChoice], torchrun: RankPlacement | None
) -> None:
    def refuse(name: str, cure: str) -> NoReturn:
        raise KogdError(f"{name} cannot be {choices[name].text!r} (from {choices[name].source}): {cure}")

    if torchrun is not None:
        if parsed["tp"] != torchrun.ranks:
            refuse("tp", f"torchrun started {torchrun.ranks} ranks, so set that or leave tp out")
        if parsed["replicas"] > 1:
            refuse("replicas", "torchrun starts one group of ranks, so leave replicas out")
        if parsed["model"] == "none":
            refuse("model", "the ranks need a model, so name one or leave torchrun out")
    if cure := device_error(parsed["device"], parsed["replicas"], torchrun.local_ranks if torchrun else parsed["tp"]):
        refuse("device", cure)
    if parsed["model"] == "upstream":
        refuse("model", "use none, to leave all work to the upstream")
    if parsed["refactor_model"] == "upstream" and not parsed["upstream"]:
        refuse("refactor_model", "set upstream too")
    if values.upstream_model_in(parsed["edit_model"]) is not None and not parsed["upstream"]:
        refuse("edit_model", "set upstream too")


def salvage_address() -> str:
    """Where to look for the daemon when `load_settings` fails: a typo must not put a running one out of reach."""
    # Not the system's file: the faulty line may have overridden it, and a guess must not stop a team's daemon.
    user_file, _ = paths.config_files()
    files = [(user_file, salvage_strings(user_file))]
    for name in ("connect", "listen"):
        address: str | None = _choose(name, None, [])[1]  # a bad variable stays an error: it names another daemon
        with contextlib.suppress(KogdError):
            address = _choose(name, None, files)[1]
        if address is not None and (name == "connect" or address.startswith(paths.IPC_SCHEME)):
            return address
    return address_of(paths.default_socket())


def load_command(settings: Settings, purpose: Purpose = "complete", replica: int = 0, rank: int = 0) -> Load:
    """The `Load` for one worker process. A model for refactors or next edits takes one rank on the first GPU."""
    if purpose != "complete":
        model = settings.refactor_model if purpose == "refactor" else settings.edit_model
        settings = replace(settings, model=model, replicas=1, tp=1, torchrun=None, kv_memory_bytes=None)
    place = settings.torchrun or RankPlacement(rank, settings.tp, rank, settings.tp)
    process_index = replica * place.local_ranks + place.local_rank
    kind, _, numbers = settings.device.partition(":")
    return Load(
        kogd_version=__version__,
        purpose=purpose,
        replicas=settings.replicas,
        rank=place.rank,
        ranks=place.ranks,
        process_index=process_index,
        process_count=settings.replicas * place.local_ranks,
        model=settings.model,
        device=f"{kind}:{numbers.split(',')[process_index]}" if numbers else kind,
        dtype=settings.dtype,
        quantize=settings.quantize,
        backend=settings.backend,
        kv_memory_bytes=settings.kv_memory_bytes,
        stall_timeout_s=settings.stall_timeout_s,
    )


def address_of(socket: Path) -> str:
    return f"{paths.IPC_SCHEME}{socket}"


def _choose(
    name: str, flag: str | None, files: list[tuple[Path, dict[str, str]]], *, reads_variable: bool = True
) -> tuple[SettingChoice, Any]:
    """The first source that has the setting, and the value parsed."""
    definition, variable = DEFINITIONS[name], _variable(name)
    candidates = [
        (flag, _flag(name), Path()),
        (os.environ.get(variable) if reads_variable else None, variable, Path()),
        *((content.get(name), str(path), path.parent) for path, content in files),
        (definition.default, DEFAULT_SOURCE, Path()),
    ]
    candidate, source, folder = next(
        (candidate for candidate in candidates if candidate[0] and candidate[0].strip()), candidates[-1]
    )
    text = (candidate or "").strip()
    try:
        text = definition.make_absolute(text, folder)
        value = definition.value_of(text)
    except ValueError as cure:
        shown = "that" if definition.is_secret or _URL_CREDENTIALS.search(text) else repr(text)
        raise KogdError(f"{name} cannot be {shown} (from {source}): {cure}") from None
    if definition.is_secret and text:  # choices are printed, and two keys must still look different
        text = f"(hidden, {hashlib.sha256(text.encode()).hexdigest()[:6]})"
    return SettingChoice(text, source), value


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
        if name not in DEFINITIONS:
            near = difflib.get_close_matches(name.lower(), DEFINITIONS, n=1)
            cure = f"write {near[0]}" if near else "`kogd config` lists the names, which go under no [table]"
            raise KogdError(f"{path} has an unknown setting {key!r}; {cure}")
        if name in settings:
            raise KogdError(f"{path} sets {name} twice; remove one")
        settings[name] = _as_text(name, value, path)
    return settings


def _as_text(name: str, value: object, path: Path) -> str:
    """As the setting's variable would hold it."""
    parse = DEFINITIONS[name].parse
    if parse is values.names and isinstance(value, list):
        if not all(isinstance(item, str) and len(values.names(item)) <= 1 for item in value):
            raise KogdError(f"{name} in {path} must list strings without commas outside braces; write ? for a comma")
        return ",".join(value)
    if parse is values.switch and isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise KogdError(f"{name} in {path} is not a string; put its value in quotes")
    return str(value)

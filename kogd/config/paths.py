"""Where the settings, the keys, the log, the cache and the socket live."""

import hashlib
import os
import stat
import sys
from pathlib import Path

import platformdirs

from kogd.errors import KogdError

MAX_SOCKET_PATH_BYTES = 103  # macOS; Linux allows 107
IPC_SCHEME = "ipc://"
SLOTS = range(1, 5)  # daemons with different settings run side by side, each with the socket and the log of one slot


def home_folder() -> Path | None:
    setting = os.environ.get("KOGD_HOME")
    return Path(setting).expanduser().resolve() if setting else None


def config_files() -> tuple[Path, Path]:
    """The user's file, then the system's."""
    return _config_folder() / "config.toml", platformdirs.site_config_path("kogd", appauthor=False) / "config.toml"


def keys_file() -> Path:
    """On a team's box: the daemon's key, and its users."""
    return _config_folder() / "keys.json"


def membership_file() -> Path:
    """On a machine that has joined a team: the daemon's address, and the user's key."""
    return _config_folder() / "team.json"


def log_file(slot: int = 1) -> Path:
    name = "daemon.log" if slot == 1 else f"daemon-{slot}.log"
    return (home_folder() or platformdirs.user_state_path("kogd", appauthor=False)) / name


def cache_folder() -> Path:
    """For what can be made again, such as converted models."""
    return home / "cache" if (home := home_folder()) else platformdirs.user_cache_path("kogd", appauthor=False)


def default_socket() -> Path:
    fallback = _short_socket(log_file())  # first, because it refuses Windows
    home = home_folder()
    if home is not None and len(os.fsencode(inside := home / "run" / "daemon.sock")) <= MAX_SOCKET_PATH_BYTES:
        return inside
    return fallback


def slot_socket(first: Path, slot: int) -> Path:
    """Where the daemon in `slot` listens, given where the first does."""
    if slot == 1:
        return first
    beside = Path(f"{first}.{slot}")
    return beside if len(os.fsencode(beside)) <= MAX_SOCKET_PATH_BYTES else _short_socket(beside)


def _short_socket(key: Path) -> Path:
    return _temporary_folder() / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:16]}.sock"


def _temporary_folder() -> Path:
    # Not the runtime folder, which a logout deletes; nor $TMPDIR, on which an editor and a shell can disagree;
    # nor the home folder, which several hosts may share.
    return Path("/tmp") / f"kogd-{_user_id()}"


def prepare_socket_folder(socket: Path) -> None:
    """Makes kogd's own folder private, and refuses one that another user could have laid out for us."""
    folder = socket.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder not in (default_socket().parent, _temporary_folder()):
        return  # the person chose this folder; the socket's own mode keeps others out
    details = folder.lstat()
    if not stat.S_ISDIR(details.st_mode) or details.st_uid != _user_id():
        raise KogdError(f"{folder} is a link or belongs to another user; remove it, or set KOGD_HOME to another folder")
    if stat.S_IMODE(details.st_mode) != 0o700:
        folder.chmod(0o700)


def _config_folder() -> Path:
    return home_folder() or platformdirs.user_config_path("kogd", appauthor=False)


def _user_id() -> int:
    if sys.platform == "win32":
        raise KogdError("kogd's daemon does not run on Windows; join a team's with `kogd keys join`, or use WSL")
    return os.getuid()

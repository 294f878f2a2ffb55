"""The daemon's own key, and what it knows of its users: public keys and hashes of tokens, never their secrets."""

import datetime
import hashlib
import secrets
import unicodedata
from pathlib import Path
from typing import Literal

import msgspec

from kogd.config import paths
from kogd.errors import KogdError
from kogd.keys import files
from kogd_comm.wire.curve import Key, new_secret_key, public_key_of

MAX_CREDENTIALS = 4096
_MAX_NAME_CHARACTERS = 64
_CURE = "restore it from a backup; or remove it, restart the daemon and add the users again"

Kind = Literal["key", "token"]


class Credential(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    user: str
    kind: Kind
    proof: Key  # a key's public half, or a token's SHA-256
    added: datetime.date

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "user", plain_name(self.user))

    @property
    def id(self) -> str:
        return self.proof[:8]


class _KeyFile(files.Stored, frozen=True, kw_only=True):
    secret_key: Key
    credentials: tuple[Credential, ...]
    revoked: int  # how many, so that revoking the last one does not open loopback to everyone again


class KeyStore:
    """Rereads the file when it changes, at one `stat` a call. While it is damaged, every call raises `KogdError`."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or paths.keys_file()
        self._stamp: object = None
        self._file: _KeyFile | None = None
        self._users: dict[tuple[Kind, str], str] = {}

    def user_of_token(self, token: str) -> str | None:
        self._refresh()
        return self._users.get(("token", _hash(token)))

    def user_of_key(self, public_key: str) -> str | None:
        self._refresh()
        return self._users.get(("key", public_key))

    def is_empty(self) -> bool:
        """True until the first key or token is issued."""
        file = self._refresh()
        return file is None or not (file.credentials or file.revoked)

    def user_count(self) -> int:
        self._refresh()
        return len(set(self._users.values()))

    def credentials(self) -> tuple[Credential, ...]:
        return file.credentials if (file := self._refresh()) else ()

    def secret_key(self) -> str:
        """The daemon's, which is made on first use."""
        if (file := self._refresh()) is None:
            with files.editing(self.path):
                files.write(self.path, file := self._read_or_begin())
        return file.secret_key

    def add_key(self, user: str) -> str:
        """Returns the user's secret key, which is kept nowhere."""
        secret_key = new_secret_key()
        self._add(user, "key", public_key_of(secret_key))
        return secret_key

    def add_token(self, user: str) -> str:
        """Returns the token, which is kept nowhere."""
        token = f"kogd-{secrets.token_urlsafe(32)}"
        self._add(user, "token", _hash(token))
        return token

    def revoke(self, user: str, credential_id: str | None = None) -> list[Credential]:
        """All that the user has, or the one with this id."""
        user = user_name(user)
        with files.editing(self.path):
            file = self._read_or_begin()
            ended = [each for each in file.credentials if each.user == user and credential_id in (None, each.id)]
            if not ended:
                which = "" if credential_id is None else f" with the id {credential_id!r}"
                raise KogdError(f"{user} has no key or token{which}; see `kogd keys list`")
            kept = tuple(each for each in file.credentials if each not in ended)
            files.write(self.path, msgspec.structs.replace(file, credentials=kept, revoked=file.revoked + len(ended)))
        return ended

    def _add(self, user: str, kind: Kind, proof: str) -> None:
        credential = Credential(user_name(user), kind, proof, datetime.date.today())
        with files.editing(self.path):
            file = self._read_or_begin()
            if len(file.credentials) >= MAX_CREDENTIALS:
                raise KogdError(f"{self.path} is at its limit of {MAX_CREDENTIALS:,} keys and tokens; revoke some")
            files.write(self.path, msgspec.structs.replace(file, credentials=(*file.credentials, credential)))

    def _read_or_begin(self) -> _KeyFile:
        file = files.read(self.path, _KeyFile, _CURE)
        return file or _KeyFile(secret_key=new_secret_key(), credentials=(), revoked=0)

    def _refresh(self) -> _KeyFile | None:
        stamp: object
        try:
            details = self.path.stat()
            stamp = details.st_ino, details.st_size, details.st_mtime_ns, details.st_ctime_ns
        except OSError as error:
            stamp = error.errno
        if stamp != self._stamp:
            self._stamp = None  # should the reading fail, the next call tries again
            self._file = files.read(self.path, _KeyFile, _CURE)
            self._stamp = stamp
            self._users = {(each.kind, each.proof): each.user for each in self._file.credentials} if self._file else {}
        return self._file


def user_name(text: str) -> str:
    try:
        return plain_name(text)
    except ValueError as error:
        raise KogdError(str(error)) from None


def plain_name(text: str) -> str:
    """In any script, and in one spelling. Raises `ValueError`, which msgspec reports with its place in a file."""
    name = unicodedata.normalize("NFC", text)
    is_plain = all(unicodedata.category(each)[0] in "LMN" or each in "._-@" for each in name)
    if not (is_plain and name[:1].isalnum() and len(name) <= _MAX_NAME_CHARACTERS):
        raise ValueError(f"{text[:70]!r} cannot be a user's name; use up to 64 letters and digits, with . _ - @ inside")
    return name


def _hash(token: str) -> str:
    # A token is 256 random bits, so it needs no salt, and the time of a look-up by hash gives nothing away.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()

"""The daemon's own key, and what it knows of its users: public keys and hashes of tokens, never their secrets."""

import datetime
import hashlib
import secrets
import unicodedata
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from kogd.config import paths
from kogd.errors import KogdError
from kogd.keys import files
from kogd_comm.wire.curve import Key, new_secret_key, public_key_of

MAX_CREDENTIALS = 4096
_MAX_NAME_CHARACTERS = 64
_CURE = "restore it from a backup; or remove it, restart the daemon and add the users again"

Kind = Literal["key", "token", "metrics"]  # the last is a token that only reads the metrics


class Credential(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    user: str
    kind: Kind
    proof: Key  # a key's public half, or a token's SHA-256
    added: datetime.date
    expires: Annotated[datetime.datetime, msgspec.Meta(tz=True)] | None = None  # of an invitation, until it is used

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "user", plain_name(self.user))

    @property
    def id(self) -> str:
        return self.proof[:8]

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= datetime.datetime.now(datetime.UTC)


class _KeyFile(files.Stored, frozen=True, kw_only=True):
    secret_key: Key
    credentials: tuple[Credential, ...]
    revoked: int  # how many, so that revoking the last one does not open loopback to everyone again


class KeyStore:
    """Rereads the file when it changes, at one `stat` a call. While it is damaged, every call raises `KogdError`."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or paths.keys_file()
        self.uses_folder = self.path.with_suffix(".used")
        self._stamp: object = None
        self._file: _KeyFile | None = None
        self._by_proof: dict[str, Credential] = {}

    def find_token(self, token: str) -> Credential | None:
        """A token of either kind."""
        return self._find(_hash(token), "token", "metrics")

    def user_of_key(self, public_key: str) -> str | None:
        return found.user if (found := self._find(public_key, "key")) else None

    def is_empty(self) -> bool:
        """True until the first key or token is issued."""
        file = self._refresh()
        return file is None or not (file.credentials or file.revoked)

    def user_count(self) -> int:
        return len({each.user for each in self.credentials() if each.kind != "metrics" and not each.has_expired})

    def credentials(self) -> tuple[Credential, ...]:
        return file.credentials if (file := self._refresh()) else ()

    def secret_key(self) -> str:
        """The daemon's, which is made on first use."""
        if (file := self._refresh()) is None:
            with files.editing(self.path):
                files.write(self.path, file := self._read_or_begin())
        return file.secret_key

    def add_key(self, user: str, expires: datetime.datetime | None = None) -> str:
        """Returns the user's secret key, which is kept nowhere. It is void unless it is used before `expires`."""
        secret_key = new_secret_key()
        self._add(user, "key", public_key_of(secret_key), expires)
        return secret_key

    def add_token(self, user: str, *, metrics_only: bool = False) -> str:
        """Returns the token, which is kept nowhere."""
        token = f"kogd-{secrets.token_urlsafe(32)}"
        self._add(user, "metrics" if metrics_only else "token", _hash(token))
        return token

    def confirm(self, proof: str) -> None:
        """The key has been admitted, so its invitation's expiry no longer applies."""
        if not any(each.proof == proof and each.expires for each in self.credentials()):
            return
        with files.editing(self.path):
            if (file := files.read(self.path, _KeyFile, _CURE)) is not None:  # again, since it may have been revoked
                credentials = tuple(
                    msgspec.structs.replace(each, expires=None) if each.proof == proof else each
                    for each in file.credentials
                )
                files.write(self.path, msgspec.structs.replace(file, credentials=credentials))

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
        for each in ended:
            (self.uses_folder / each.proof).unlink(missing_ok=True)
        return ended

    def _find(self, proof: str, *kinds: Kind) -> Credential | None:
        self._refresh()
        found = self._by_proof.get(proof)
        return found if found and found.kind in kinds and not found.has_expired else None

    def _add(self, user: str, kind: Kind, proof: str, expires: datetime.datetime | None = None) -> None:
        credential = Credential(user_name(user), kind, proof, datetime.date.today(), expires)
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
            self._by_proof = {each.proof: each for each in self._file.credentials} if self._file else {}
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

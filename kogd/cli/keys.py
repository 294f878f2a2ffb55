"""`kogd keys`."""

import contextlib
import datetime
import getpass
import socket
import sys
from typing import Annotated

import msgspec
import typer

from kogd import display, launcher
from kogd.cli.common import say
from kogd.config import paths
from kogd.config.settings import Settings, load_settings
from kogd.config.values import duration_s, host_and_port
from kogd.errors import KogdError
from kogd.keys import KeyStore
from kogd.keys.membership import (
    MAX_INVITATION_CHARACTERS,
    Membership,
    load_membership,
    read_invitation,
    save_membership,
    write_invitation,
)
from kogd.keys.store import Credential, user_name
from kogd.keys.uses import last_use
from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.curve import public_key_of
from kogd_comm.wire.link import TCP_SCHEME
from kogd_comm.wire.loop import run

_SUGGESTED_LISTEN = "tcp://0.0.0.0:7411"
_LONGEST_INVITATION_DAYS = 365
_TIME_FORMAT = "%Y-%m-%d %H:%M"

Name = Annotated[str, typer.Argument(metavar="NAME", help="The user.")]
AddressFlag = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Where the laptop reaches the daemon.")]


def add(
    name: Name,
    address: AddressFlag = None,
    expires: Annotated[str | None, typer.Option(metavar="TIME", help="Void if unused for so long, such as 3d.")] = None,
) -> None:
    """On the box: invite a user. Prints what `kogd keys join` takes."""
    name, store = user_name(name), KeyStore()
    deadline = None if expires is None else _deadline(expires)
    listen = None if address else run(_listening_address(load_settings()))
    address = _tcp_address(address) if address else _as_seen_from_outside(listen or _SUGGESTED_LISTEN)
    daemon_key = public_key_of(store.secret_key())
    secret_key = store.add_key(name, deadline)
    membership = Membership(user=name, address=address, daemon_key=daemon_key, secret_key=secret_key)
    print(write_invitation(membership))
    say(f"send that invitation to {name} in private; it holds a secret key, and is shown only once")
    say(f"{name} runs `kogd keys join` and pastes it, to use {address}")
    if deadline is not None:
        say(f"it expires at {deadline:{_TIME_FORMAT}}, unless {name} has connected by then")
    if listen is None and address == _as_seen_from_outside(_SUGGESTED_LISTEN):
        say(f"start the daemon with `kogd serve --listen {_SUGGESTED_LISTEN}`")


def token(
    name: Name, metrics: Annotated[bool, typer.Option("--metrics", help="It can only read /metrics.")] = False
) -> None:
    """On the box: print a new bearer token for the HTTP API."""
    print(KeyStore().add_token(name, metrics_only=metrics))
    say(f"send that token to {name} in private, as an API key; it is shown only once")


def list_keys() -> None:
    """Show who has access, and which team is joined."""
    store, membership = KeyStore(), load_membership()
    rows = sorted(
        (each.user, each.kind, each.id, str(each.added), _use_of(store, each)) for each in store.credentials()
    )
    if rows:
        print(display.table([("user", "kind", "id", "added", "last used"), *rows]))
    if membership is not None:
        key_id = public_key_of(membership.secret_key)[:8]
        print(f"this machine has joined {membership.address} as {membership.user}, with the key {key_id}")
    elif not rows:
        say(f"nobody is listed in {store.path}; add a user with `kogd keys add NAME`")


def revoke(
    name: Name,
    credential_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Only this key or token.")] = None,
) -> None:
    """On the box: end a user's keys and tokens. Their connections and running requests end too."""
    for credential in KeyStore().revoke(name, credential_id):
        say(f"revoked {credential.user}'s {credential.kind} {credential.id}")


def join(
    invitation: Annotated[
        str | None, typer.Argument(metavar="[INVITATION]", help="Leave it out, so that no shell history keeps it.")
    ] = None,
    address: AddressFlag = None,
) -> None:
    """On a laptop: use a team's daemon from now on. Asks for the invitation, or reads it from stdin."""
    settings = load_settings()
    membership = read_invitation(invitation or _ask_for_invitation())
    if address is not None:
        membership = msgspec.structs.replace(membership, address=_tcp_address(address))
    run(_join(membership, settings))
    if settings.connect not in (None, membership.address):
        source = settings.choices["connect"].source
        say(f"warning: connect is {settings.connect} (from {source}), which comes first; remove it to use the team's")


def leave() -> None:
    """On a laptop: stop using the team's daemon, and delete the key."""
    try:
        paths.membership_file().unlink()
    except FileNotFoundError:
        say("this machine has joined no team")
    else:
        say("left the team; restart your editors, and ask the daemon's owner to revoke your key")


def _deadline(lifetime: str) -> datetime.datetime:
    try:
        if (seconds := duration_s(lifetime)) > _LONGEST_INVITATION_DAYS * 86400:
            raise ValueError(f"use at most {_LONGEST_INVITATION_DAYS}d, or leave it out")
    except ValueError as cure:
        raise KogdError(f"--expires cannot be {lifetime!r}: {cure}") from None
    return (datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds)).astimezone()


def _use_of(store: KeyStore, credential: Credential) -> str:
    if credential.expires is not None:
        verb = "expired" if credential.has_expired else "expires"
        return f"never; {verb} {credential.expires.astimezone():{_TIME_FORMAT}}"
    return f"{used:{_TIME_FORMAT}}" if (used := last_use(store, credential)) else "not seen"


async def _listening_address(settings: Settings) -> str | None:
    with contextlib.suppress(DaemonError):
        if (report := await launcher.find_local(settings)) is not None and report.remote_address:
            return report.remote_address
    return settings.listen_tcp


async def _join(membership: Membership, settings: Settings) -> None:
    """A key that the daemon refuses is not kept. One that cannot be tried now is."""
    try:
        with contextlib.closing(DaemonClient(membership.address, keys=membership.keys)) as client:
            outcome = f"it serves {(await client.status()).model}"
    except DaemonError as error:
        if error.code == "denied":
            raise
        outcome = f"but {error}"
    save_membership(membership)
    say(f"joined {membership.address} as {membership.user}; {outcome}")
    if settings.connect is None:
        await launcher.retire_automatic(settings)  # open editors look for a daemon only when they lose one


def _ask_for_invitation() -> str:
    if sys.stdin.isatty():
        with contextlib.suppress(EOFError):
            return getpass.getpass("Paste the invitation (it will not be shown): ")
        return ""
    from kogd_lsp.documents.decoding import decode_text  # slow to import

    return decode_text(sys.stdin.buffer.read(MAX_INVITATION_CHARACTERS)) or ""


def _tcp_address(text: str) -> str:
    try:
        host_and_port(text.removeprefix(TCP_SCHEME))
    except ValueError:
        raise KogdError(f"{text!r} is not an address; write HOST:PORT, such as gpu-box:7411") from None
    return _as_seen_from_outside(TCP_SCHEME + text.removeprefix(TCP_SCHEME))


def _as_seen_from_outside(address: str) -> str:
    host, port = host_and_port(address.removeprefix(TCP_SCHEME))
    return f"{TCP_SCHEME}{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else address


def register(app: typer.Typer) -> None:
    keys = typer.Typer(help="Let others use this machine's daemon, or join a team's.", rich_markup_mode=None)
    keys.command()(add)
    keys.command()(token)
    keys.command("list")(list_keys)
    keys.command()(revoke)
    keys.command()(join)
    keys.command()(leave)

    @keys.callback(invoke_without_command=True)
    def show_help(context: typer.Context) -> None:
        if context.invoked_subcommand is None:
            print(context.get_help())

    app.add_typer(keys, name="keys")

"""The parameters of `didChange`, as structs that msgspec decodes several times faster than pygls builds its own."""

from typing import Annotated, Literal

import msgspec
from lsprotocol import types

_Unsigned = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class LspPosition(msgspec.Struct):
    line: _Unsigned
    character: _Unsigned


class _Range(msgspec.Struct):
    start: LspPosition
    end: LspPosition


class _ContentChange(msgspec.Struct, rename="camel"):
    text: str
    range: _Range | msgspec.UnsetType = msgspec.UNSET  # without one, the text is the whole document's


class _VersionedDocument(msgspec.Struct):
    uri: str
    version: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]


class TextChanges(msgspec.Struct, rename="camel"):
    text_document: _VersionedDocument
    content_changes: list[_ContentChange]


class _Notification(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    method: Literal["textDocument/didChange"]
    params: TextChanges


_notifications = msgspec.json.Decoder(_Notification)


def decode(body: bytes) -> TextChanges | None:
    """None for any other message, and for one that needs pygls's leniency, as half of a surrogate pair does."""
    try:
        return _notifications.decode(body).params
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def from_params(params: types.DidChangeTextDocumentParams) -> TextChanges:
    return msgspec.convert(params, TextChanges, from_attributes=True)

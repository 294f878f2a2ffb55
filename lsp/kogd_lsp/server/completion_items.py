"""`textDocument/completion`: the suggestion as an entry of the completion menu, for editors that have no ghost text."""

import re
from collections.abc import Awaitable, Callable
from typing import TypedDict

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from kogd_comm.fences import fenced
from kogd_lsp.completion.source_file import SourceFile
from kogd_lsp.documents.document import Position
from kogd_lsp.server.documents import Documents

_TRIGGER_CHARACTERS = (".", "(", " ")  # editors ask by themselves only within a word
_LABEL_CHARACTERS = 60
_WORD = re.compile(r"\w*")


class InlineItem(TypedDict):
    """An inline completion as it is sent, since lsprotocol's classes are slow to build and to serialise."""

    insertText: str
    range: dict[str, dict[str, int]]
    command: dict[str, str]


Suggest = Callable[[types.InlineCompletionParams], Awaitable[list[InlineItem]]]


def are_wanted(capabilities: types.ClientCapabilities, option: object) -> bool:
    """The client's own `option` decides. Without one, a client that can show ghost text gets only that."""
    if isinstance(option, bool):
        return option
    return capabilities.text_document is None or capabilities.text_document.inline_completion is None


def register(lsp: LanguageServer, documents: Documents, suggest: Suggest, shows_ghost_text: Callable[[], bool]) -> None:
    """`shows_ghost_text` tells of a client that asks for inline completions although it did not announce them."""

    @lsp.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=_TRIGGER_CHARACTERS))
    async def completion(params: types.CompletionParams) -> types.CompletionList:
        if shows_ghost_text():
            return types.CompletionList(is_incomplete=False, items=[])
        # LSP calls typing a word "invoked" too, so no request can be taken for a manual trigger.
        context = types.InlineCompletionContext(types.InlineCompletionTriggerKind.Automatic)
        suggestions = await suggest(types.InlineCompletionParams(context, params.text_document, params.position))
        source = documents.get(params.text_document.uri)
        items = [_item(documents, source, each) for each in suggestions] if source else []
        return types.CompletionList(is_incomplete=True, items=items)  # the next key may bring another suggestion


def _item(documents: Documents, source: SourceFile, suggestion: InlineItem) -> types.CompletionItem:
    """The entry starts with the word before the cursor, since editors filter the menu by that word."""
    replaced, command = suggestion["range"], suggestion["command"]
    cursor = documents.position(source, types.Position(**replaced["start"]))
    word = _last_word(source.document.line(cursor.line)[: cursor.column])
    start = documents.lsp_range(source.document, Position(cursor.line, cursor.column - len(word)), cursor).start
    text = word + suggestion["insertText"]
    new_text = text.replace("\n", source.document.line_end(cursor.line))
    label = _label(text, max(_LABEL_CHARACTERS, len(word)))
    code_block = types.MarkupContent(types.MarkupKind.Markdown, fenced(text, source.language.name))
    return types.CompletionItem(
        label=label,
        kind=types.CompletionItemKind.Text,
        detail="kogd",
        documentation=code_block if label != text else None,
        filter_text=label,
        insert_text_format=types.InsertTextFormat.PlainText,
        insert_text_mode=types.InsertTextMode.AsIs,
        text_edit=types.TextEdit(types.Range(start, types.Position(**replaced["end"])), new_text),
        command=types.Command(command["title"], command["command"]),
    )


def _last_word(text: str) -> str:
    """Matched backwards, since a search for a word at the end takes quadratic time on a long line."""
    word = _WORD.match(text[::-1])
    return word[0][::-1] if word else ""


def _label(text: str, max_characters: int) -> str:
    whole = text.strip()
    start = whole.partition("\n")[0][:max_characters]
    return start if start == whole else f"{start} …"

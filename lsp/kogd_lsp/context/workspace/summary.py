"""Summarizes a file for use as context in other files: its signatures, types and constants, with no bodies."""

import re
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import msgspec
from tree_sitter import Node, Tree

from kogd_lsp.context.workspace.nearby import count_keys
from kogd_lsp.context.workspace.repair import without_broken_blocks
from kogd_lsp.languages import Language, parsing
from kogd_lsp.languages.comments import docstring_of
from kogd_lsp.languages.definitions import CONTAINERS, Declaration, body_of, declaration_in, function_of, header_end
from kogd_lsp.languages.import_rules import DEFAULT_EXPORT, NAME, NEVER, Import, component_name
from kogd_lsp.languages.imports import read_imports
from kogd_lsp.languages.queries import is_a
from kogd_lsp.privacy.masking.masker import redact_source_file

MAX_FILE_BYTES = 512 * 1024
MAX_DEFINITIONS = 2000
_DEADLINE_S = 5.0
_MAX_DEPTH = 8
_SIGNATURE_BYTES = 800
_TYPE_BYTES = 600
_VALUE_BYTES = 240
_COMMENT_BYTES = 120
_FIELD_CHARACTERS = 120
_MOST_MENTIONS, _LAST_MENTIONS = 24, 6
_MOST_USES = 300
_MOST_EXPORTS = 200
_MIXIN_BYTES = 2000
_MOST_PROPS = 16
_COPY_SHARE = 0.6
_MINIFIED_LINE_CHARACTERS = 300  # on average
_GENERATED = re.compile(r"^\W*(?:@generated\b|(?i:.{0,80}generated.{0,120}do not (?:edit|modify)))", re.MULTILINE)
_CLOSER = re.compile(r"""(?:\} \w+|[\])}`"']*);?\Z""")
_COMMON_LINE = re.compile(r"[#/*@]|-(?!-[\w-]+:)|(?:import|from|use|using|package)\b|.*\brequire\b")

Piece = tuple[int, str]  # an offset in the file, and whole lines from there


class SummaryEntry(msgspec.Struct, frozen=True, gc=False):
    names: tuple[str, ...]
    owner: str  # the type of which it is a member, if any
    pieces: tuple[Piece, ...]  # with the first and last lines of what encloses it; masked
    mentions: tuple[str, ...] = ()  # the other names in its declaration, among which are its types and base classes
    is_type: bool = False


class Summary(msgspec.Struct, frozen=True, gc=False):
    definitions: tuple[SummaryEntry, ...] = ()
    imports: tuple[Import, ...] = ()
    fingerprint: Sequence[int] = ()
    uses: tuple[str, ...] = ()  # the commonest keys that it asks for and does not define
    exported_as: tuple[tuple[str, str], ...] = ()  # its own names, with those that other files know them by


def summarize(language: Language, text: str, pause: Callable[[], None], path: str = "") -> Summary:
    """`text` has LF line ends. Huge, minified and generated files come out empty."""
    pause()
    if not is_handwritten(text):
        return Summary()
    # Mask the whole file first, since the summary omits much of the text that identifies a credential.
    masked = redact_source_file(text, pause, path)
    source = masked.encode()
    parsed = language.misparsed.sub(lambda each: each[1].ljust(len(each[0])), source) if language.misparsed else source
    tree = parsing.parse(language, parsed, _DEADLINE_S, pause)
    reader = _SummaryReader(language, source, pause)
    definitions = reader.definitions(tree)
    if tree and (name := component_name(path)):
        definitions = (*reader.component(tree.root_node, name), *definitions)
    if tree and tree.root_node.has_error:
        repaired = parsing.parse(language, without_broken_blocks(language, parsed, pause), _DEADLINE_S, pause)
        definitions = _joined(definitions, reader.definitions(repaired))
    if language.global_definition is not NEVER:
        definitions = _joined(definitions, islice(_global_definitions(language, masked, pause), MAX_DEFINITIONS))

    pause()
    lines = text.split("\n")
    imports = read_imports(language, [line + "\n" for line in lines], pause)
    own = {name for each in definitions for name in each.names}
    uses = (key for key, _ in count_keys(lines, pause).most_common() if key.lstrip(".") not in own)
    return Summary(
        definitions[:MAX_DEFINITIONS],
        imports,
        array("q", fingerprint(lines, pause)),
        tuple(map(sys.intern, islice(uses, _MOST_USES))),
        tuple(islice(language.import_rules.exported_as(masked), _MOST_EXPORTS)),
    )


def _joined(known: tuple[SummaryEntry, ...], more: Iterable[SummaryEntry]) -> tuple[SummaryEntry, ...]:
    names = {(each.owner, each.names) for each in known}
    return (*known, *(each for each in more if (each.owner, each.names) not in names))


def _global_definitions(language: Language, masked: str, pause: Callable[[], None]) -> Iterator[SummaryEntry]:
    offset_bytes = previous_start = 0
    for match in language.global_definition.finditer(masked):
        pause()
        offset_bytes += len(masked[previous_start : match.start()].encode())
        previous_start, names = match.start(), (match["name"],)
        yield SummaryEntry(
            names, "", ((offset_bytes, f"{match[0]} {language.elided_body}\n"),), _mentions(match[0], names)
        )


def is_handwritten(text: str) -> bool:
    is_minified = len(text) > _MINIFIED_LINE_CHARACTERS * (text.count("\n") + 10)
    return len(text.encode()) <= MAX_FILE_BYTES and not is_minified and not _GENERATED.search(text, 0, 1000)


def fingerprint(lines: Sequence[str], pause: Callable[[], None]) -> set[int]:
    """Hashes of the file's distinctive lines, for recognizing a copy of it."""
    hashes: set[int] = set()
    for start in range(0, len(lines), 128):
        pause()
        stripped = (line[:200].strip().removeprefix("\ufeff") for line in lines[start : start + 128])
        hashes.update(hash(line) for line in stripped if len(line) >= 12 and not _COMMON_LINE.match(line))
    return hashes


def is_copy(edited: set[int], other: Sequence[int]) -> bool:
    """Compares two fingerprints. A copy of the edited file would make the model repeat it."""
    shared = len(edited.intersection(other))
    # A short file shares a line or two with any other, so nearly all of it must match.
    return shared >= _COPY_SHARE * min(len(edited), len(other)) + 0.75 or 0 < shared == len(other)


def _mentions(declaration: str, own_names: tuple[str, ...]) -> tuple[str, ...]:
    """A long signature keeps both its ends, since its result is written at one of them."""
    names = [name for name in dict.fromkeys(NAME.findall(declaration)) if name not in own_names]
    del names[_MOST_MENTIONS - _LAST_MENTIONS : -_LAST_MENTIONS]
    return tuple(map(sys.intern, names))


class _SummaryReader:
    def __init__(self, language: Language, source: bytes, pause: Callable[[], None]) -> None:
        self._language, self._source, self._pause = language, source, pause

    def definitions(self, tree: Tree | None) -> tuple[SummaryEntry, ...]:
        return tuple(islice(self.members(tree.root_node, "", (), 0), MAX_DEFINITIONS)) if tree else ()

    def component(self, root: Node, name: str) -> Iterator[SummaryEntry]:
        """The file itself as a definition, if it is a component. It is shown as its props and events."""
        if (interface := self._language.component_interface) is NEVER:
            return
        heads = ((each, self._text(each.start_byte, each.start_byte + _TYPE_BYTES)) for each in parsing.children(root))
        statements = islice((each for each, head in heads if interface.match(head)), _MOST_PROPS)
        pieces = tuple(self._piece(each, text) for each in statements if (text := self._abridged(each, _TYPE_BYTES)))
        if pieces:
            yield SummaryEntry((name,), "", pieces, _mentions("".join(text for _, text in pieces), ()))

    def members(self, parent: Node, owner: str, frame: tuple[Piece, ...], depth: int) -> Iterator[SummaryEntry]:
        if depth > _MAX_DEPTH:
            return
        comment: Node | None = None
        enclosing = frame
        # Amid an error or as a condition, a lone word defines nothing.
        has_lone_names = not parent.is_error and not is_a(self._language, parent, "conditional")
        for outer in parsing.children(parent):
            self._pause()
            if outer.is_error or not outer.is_extra:
                found = declaration_in(self._language, outer)
                if found.kind == "label":
                    frame = (*enclosing, self._piece(outer, f"{self._text(outer.start_byte, outer.end_byte)}:"))
                elif found.name != found.node or has_lone_names:
                    yield from self._member(found, comment, owner, frame, depth)
            comment = outer if outer.is_extra and comment is None else None

    def _member(
        self, found: Declaration, comment: Node | None, owner: str, frame: tuple[Piece, ...], depth: int
    ) -> Iterator[SummaryEntry]:
        outer = found.statement
        if found.kind == "transparent":
            yield from self.members(found.node, owner, frame, depth + 1)
        elif found.kind == "group":
            yield from self._group(found.node, self._comment(comment, outer), depth)
        elif found.kind in CONTAINERS and found.body:
            yield from self._container(found, found.body, owner, frame, depth)
        elif members := self._long_type(found, owner, frame, depth):
            yield from members
        elif (
            (found.name or found.enumerators) and found.kind != "ignored" and not is_a(self._language, outer, "import")
        ):
            yield from self._definition(found, owner, (*frame, *self._comment(comment, outer)))
        elif self._language.import_rules.unnamed_export.match(self._text(outer.start_byte, outer.start_byte + 40)):
            yield from self._definition(found, owner, frame, (DEFAULT_EXPORT,))
        elif is_a(self._language, outer, "conditional"):
            yield from self.members(outer, owner, frame, depth + 1)

    def _container(
        self, found: Declaration, body: Node, owner: str, frame: tuple[Piece, ...], depth: int
    ) -> Iterator[SummaryEntry]:
        outer, node = found.statement, found.node
        is_braced = self._source[body.start_byte : body.start_byte + 1] == b"{"
        end = body.start_byte + 1 if is_braced else (header_end(node) or body).end_byte
        if end - outer.start_byte > _SIGNATURE_BYTES:
            return
        frame = (*frame, self._piece(outer, self._text(outer.start_byte, end) + self._docstring(body)))
        if is_braced:
            frame = (*frame, (outer.end_byte - 1, f"{self._indent(outer)}}}{self._terminator(node)}\n"))
        elif node.children[-1].type == "end":
            frame = (*frame, (outer.end_byte - 1, f"{self._indent(outer)}end\n"))
        name = self._last_name(found.name)
        if name and found.kind == "class":
            mixins = self._language.mixin.findall(self._text(end, min(end + _MIXIN_BYTES, node.end_byte)))
            bases = _mentions(" ".join([self._text(node.start_byte, end), *mixins]), (name,))
            yield SummaryEntry((name,), owner, frame, bases, is_type=True)
        yield from self.members(body, owner if found.kind == "namespace" else name, frame, depth + 1)

    def _long_type(self, found: Declaration, owner: str, frame: tuple[Piece, ...], depth: int) -> list[SummaryEntry]:
        """An interface or a struct that is too long to show whole is taken member by member, as a class is."""
        is_long = found.kind == "type" and found.statement.end_byte - found.statement.start_byte > _TYPE_BYTES
        if not is_long or found.enumerators or not (body := found.body) or self._source[body.start_byte] != ord("{"):
            return []
        entries = list(
            islice(self._container(found._replace(kind="class"), body, owner, frame, depth), MAX_DEFINITIONS)
        )
        return entries if len(entries) > 1 else []

    def _group(self, node: Node, comment: tuple[Piece, ...], depth: int) -> Iterator[SummaryEntry]:
        keyword = node.children[0]
        if self._text(keyword.end_byte, keyword.end_byte + 2).strip() == "(":
            opening = f"{self._text(keyword.start_byte, keyword.end_byte)} (\n"
            yield from self.members(node, "", ((node.start_byte, opening), (node.end_byte, ")\n")), depth + 1)
        elif node.named_child_count:
            found = declaration_in(self._language, node.named_children[0])
            yield from self._definition(found._replace(statement=node), "", comment)

    def _definition(
        self, found: Declaration, owner: str, frame: tuple[Piece, ...], names: tuple[str, ...] = ()
    ) -> Iterator[SummaryEntry]:
        outer = found.statement
        names = names or tuple(filter(None, map(self._last_name, (found.name, *found.enumerators))))
        limit_bytes = _VALUE_BYTES if found.kind == "value" else _TYPE_BYTES
        if not names or (text := self._signature(found) or self._abridged(outer, limit_bytes)) is None:
            return
        owner = self._last_name(found.owner) if found.owner else owner
        piece = self._piece(outer, text + self._terminator(outer))
        yield SummaryEntry(
            names, owner, (*frame, piece), _mentions(text.partition('"""')[0], names), found.kind == "type"
        )
        if owner and names[0] in self._language.refactor_rules.constructors:
            yield from self._fields(outer, owner, (*frame, piece))

    def _fields(self, constructor: Node, owner: str, frame: tuple[Piece, ...]) -> Iterator[SummaryEntry]:
        """The fields that a constructor assigns. Their lines are shown below its signature."""
        text = self._text(constructor.start_byte, constructor.end_byte)
        for match in self._language.assigned_field.finditer(text):
            line = match[0]
            if len(line) > _FIELD_CHARACTERS or line.endswith(("(", "[", "{", ",")):
                line = line.partition("=")[0] + "= ..."
            # `self.app = app` takes its type from the parameter.
            annotation = re.search(rf"\b{match[1]}: ([^,\n]+)", frame[-1][1])
            mentions = _mentions(f"{line} {annotation[1] if annotation else ''}", (match[1],))
            yield SummaryEntry(
                (match[1],), owner, (*frame, (constructor.start_byte + match.start(), line + "\n")), mentions
            )

    def _signature(self, found: Declaration) -> str | None:
        """The signature of a function, or of a variable that is assigned one. None for anything else."""
        outer = found.statement
        function = function_of(self._language, found.node)
        body = function and body_of(function)
        if function is None or body is None or (last := header_end(function)) is None:
            return None
        end = min(last.end_byte, outer.start_byte + _SIGNATURE_BYTES)
        header = self._text(outer.start_byte, end)
        if end < last.end_byte:
            header = header.rpartition("\n")[0]
        tail = self._text(function.end_byte, min(outer.end_byte, function.end_byte + 8))
        return header and header + (self._docstring(body) or f" {self._language.elided_body}") + tail

    def _abridged(self, outer: Node, limit_bytes: int) -> str | None:
        """The statement's text, shortened by whole lines if it is over the limit."""
        if outer.end_byte - outer.start_byte <= limit_bytes:
            return self._text(outer.start_byte, outer.end_byte).rstrip()
        head = self._text(outer.start_byte, outer.start_byte + limit_bytes).rpartition("\n")[0]
        closer = _CLOSER.search(self._text(outer.end_byte - 60, outer.end_byte))
        assert closer
        return f"{head}\n{self._indent(outer)}    ...\n{self._indent(outer)}{closer[0]}".rstrip() if head else None

    def _docstring(self, body: Node) -> str:
        """The first line of a body's docstring, shown in place of the body."""
        statement = docstring_of(self._language, body)
        start = statement.start_byte if statement else 0
        line = statement and re.match(
            rb'r?"""\s*([^\n"\\]{1,%d})(?:\n|""")' % _COMMENT_BYTES, self._source[start : start + 200]
        )
        return f'\n{self._indent(statement) or "    "}"""{line[1].decode().strip()}"""' if statement and line else ""

    def _comment(self, comment: Node | None, outer: Node) -> tuple[Piece, ...]:
        """A comment of one line, just above a definition."""
        if comment is None or comment.start_point[0] != outer.start_point[0] - 1:
            return ()
        before = self._source[comment.start_byte - comment.start_point[1] : comment.start_byte]
        if comment.end_byte - comment.start_byte > _COMMENT_BYTES or before.strip():
            return ()
        return (self._piece(comment, self._text(comment.start_byte, comment.end_byte).rstrip()),)

    def _last_name(self, node: Node | None) -> str:
        """As in `Stack::push`, `M.push` and `*Stack[T]`. One such as `--gray-5` stays whole."""
        text = self._text(node.start_byte, min(node.end_byte, node.start_byte + 200)) if node else ""
        if re.fullmatch(r"\w*-[\w-]+", text):
            return text
        names = NAME.findall(re.sub(r"<[^>]*>|\[[^\]]*\]", "", text))
        return str(names[-1]) if names else ""

    def _piece(self, node: Node, text: str) -> Piece:
        return node.start_byte, f"{self._indent(node)}{text}\n"

    def _indent(self, node: Node) -> str:
        before = self._text(node.start_byte - min(node.start_point[1], 80), node.start_byte)
        return before if before.isspace() else ""

    def _terminator(self, node: Node) -> str:
        after = self._text(node.end_byte, node.end_byte + 1)
        return after if after in (";", ",") else ""

    def _text(self, start: int, end: int) -> str:
        return self._source[max(start, 0) : end].decode(errors="ignore")

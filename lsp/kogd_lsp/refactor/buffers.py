"""Rewrites in an editor's buffer: the definition at the cursor, a selection, or a stub's body."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cached_property

from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import ContextFile
from kogd_lsp.documents.document import Document, Position, indentation_of, plain, size_bytes
from kogd_lsp.languages import Language
from kogd_lsp.refactor.edits import Edit, LineEdit, line_edits
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.rewrite import prompt, selection_validation, validation
from kogd_lsp.refactor.rewrite.draft import Change, Draft
from kogd_lsp.refactor.rewrite.elisions import refuse_elided_lines
from kogd_lsp.refactor.rewrite.model_client import RewriteTask, ask, require_credentials, rewrite_definition
from kogd_lsp.refactor.rewrite.prompt import PromptContext
from kogd_lsp.refactor.rewrite.references import BreakingChange
from kogd_lsp.refactor.source import Definition, Source, outermost


@dataclass(frozen=True)
class Buffer:
    path: str
    language: Language
    text: str
    related: tuple[ContextFile, ...] = ()  # definitions from other files

    @cached_property
    def draft(self) -> Draft:
        if not self.language.can_refactor_definitions:
            raise RefusalError("kogd finds no definitions in this language; select the code to rewrite")
        return Draft(self.language, self.text)

    def offset(self, position: Position) -> int:
        lines = Document(self.text).lines
        return size_bytes(plain("".join(lines[: position.line]) + lines[position.line][: position.column]))


@dataclass(frozen=True)
class Outcome:
    edits: list[LineEdit]
    notes: list[str]
    breaks: list[BreakingChange]


Work = Callable[[DaemonClient], Awaitable[Outcome]]  # planned first, so that a refusal loads no model


def plan_fill(buffer: Buffer, cursor: Position) -> Work:
    source, offset = buffer.draft.source, buffer.offset(cursor)
    # The cursor may be on the blank line that a body is to fill.
    definition = source.definition_at(offset) or source.definition_at(len(source.text[:offset].rstrip()))
    if definition is None or definition.kind != "function":
        raise RefusalError("there is no function here; put the cursor in one whose body is a stub")
    if not validation.is_stub(definition):
        raise RefusalError(f"{definition.name} already has a body; rewrite it by instruction instead")
    return lambda client: _rewrite_definitions(client, buffer, [definition], prompt.FILL_INSTRUCTION, fills=True)


def plan_rewrite(buffer: Buffer, start: Position, end: Position, instruction: str) -> Work:
    first, last = sorted(map(buffer.offset, (start, end)))
    selected = plain(buffer.text).encode()[first:last]
    if not selected.strip():
        if (definition := buffer.draft.source.definition_at(first)) is None:
            raise RefusalError("there is no function or class here; put the cursor in one, or select some code")
        return lambda client: _rewrite_definitions(client, buffer, [definition], instruction)
    first, last = first + len(selected) - len(selected.lstrip()), first + len(selected.rstrip())
    if not buffer.language.can_refactor_definitions or buffer.draft.source.unparsed_in(first, last):
        return lambda client: _rewrite_unparsed(client, buffer, first, last, instruction)
    if definitions := _selected_definitions(buffer.draft.source, first, last):
        return lambda client: _rewrite_definitions(client, buffer, definitions, instruction)
    return lambda client: _rewrite_lines(client, buffer, first, last, instruction)


def _selected_definitions(source: Source, first: int, last: int) -> list[Definition]:
    """Empty unless the selection is whole definitions and nothing else."""
    start, end = source.line_start(first), source.line_end(last)
    inside = (each for each in source.definitions if start <= each.name_start and source.end_of(each.node) <= end)
    definitions = outermost(each for each in inside if each.kind != "namespace")
    edges = [first, *(edge for each in definitions for edge in (each.start, each.end)), last]
    between = b"".join(source.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return [] if between.strip(b" \t\n;,") else definitions


async def _rewrite_definitions(
    client: DaemonClient, buffer: Buffer, definitions: list[Definition], instruction: str, fills: bool = False
) -> Outcome:
    draft = buffer.draft
    prompt_context = PromptContext.of(buffer.path, draft.source, buffer.related)
    refusals, notes = [], []
    for definition in definitions:
        try:
            change = await rewrite_definition(client, draft, prompt_context, definition, instruction, fills)
        except RefusalError as error:
            refusals.append(f"{definition.full_name} was not rewritten: {error}")
        else:
            draft.changes.append(change)
            notes += change.notes
    if not draft.changes:
        raise RefusalError("; ".join(refusals))
    breaks = [each for change in draft.changes for each in change.breaks]
    return Outcome(draft.line_edits(draft.changes), [*refusals, *notes], breaks)


async def _rewrite_lines(client: DaemonClient, buffer: Buffer, first: int, last: int, instruction: str) -> Outcome:
    """Rewrites a selection, extended to whole lines. Only those lines change, although imports may be added."""
    draft, source = buffer.draft, buffer.draft.source
    first, last = source.line_start(first) + len(source.indent_at(first)), source.line_end(last)
    original = _with_common_indent(Block.cut(source, first, last))
    holder = next((each for each in reversed(source.definitions) if each.start <= first and last <= each.end), None)
    prompt_context = PromptContext.of(buffer.path, source, buffer.related)
    if holder:
        around = prompt_context.masker.mask(Block.cut(source, holder.start, holder.end).text)
        prompt_context = replace(prompt_context, entries=around.split("\n"))
    task = _rewrite_task(prompt_context, source.text, first, original, instruction)
    code = await ask(client, task)
    answer = Source(source.language, f"{code}\n".encode())
    validation.refuse_placeholders(answer, original.text, answer.all_of("comment"))
    if source.root.has_error and not source.rules.has_false_errors:  # the lines may not be code, as in a PHP page
        refuse_elided_lines(original.text, code, instruction)
    if holder and first > holder.node.start_byte and any(each.name == holder.name for each in answer.definitions):
        change = draft.rewrite(holder, code, instruction)  # it answered with all of the definition
        above, below = source.between(holder.start, source.line_start(first)), source.between(last, holder.end)
        if not (change.edits[-1].text.startswith(above) and change.edits[-1].text.endswith(below)):
            raise RefusalError("the answer changes more than the selection; select the whole definition instead")
    else:
        change = _line_change(draft, answer, original, first, last, instruction)
    require_credentials(task, "\n".join(edit.text for edit in change.edits))
    return Outcome(draft.line_edits([change]), change.notes, change.breaks)


def _line_change(draft: Draft, answer: Source, original: Block, first: int, last: int, instruction: str) -> Change:
    source = draft.source
    start, imports = 0, []
    if not any(first <= each.start_byte < last for each in source.all_of("import")):
        imports = draft.imports_of(answer, first, [(0, len(answer.text))], instruction)
        for statement in answer.all_of("import"):
            if not answer.text[start : statement.start_byte].strip():
                start = statement.end_byte
    start = len(answer.text) - len(answer.text[start:].lstrip())
    block = Block.cut(answer, start, max(start, len(answer.text.rstrip())))
    text = _fitted(_with_common_indent(block), original)
    if any(line.strip() == "..." for line in block.flat) and "..." not in original.text:
        raise RefusalError("the answer holds a placeholder (...)")
    edit = Edit(source.line_start(first), last, text)
    change = draft.checked(Change([edit], imports))
    change.notes += selection_validation.validate(source, edit, instruction)
    return change


async def _rewrite_unparsed(client: DaemonClient, buffer: Buffer, first: int, last: int, instruction: str) -> Outcome:
    document, text = Document(buffer.text), plain(buffer.text).encode()
    first, last = text.rfind(b"\n", 0, first) + 1, (text + b"\n").find(b"\n", last)
    original = _unparsed_block(text[first:last].decode())
    task = _rewrite_task(PromptContext(buffer.path, buffer.language), text, first, original, instruction)
    code = await ask(client, task)
    validation.refuse_placeholder_lines(code, original.text)
    refuse_elided_lines(original.text, code, instruction)
    require_credentials(task, code)
    return Outcome(line_edits(document, text, [Edit(first, last, _fitted(_unparsed_block(code), original))]), [], [])


def _rewrite_task(
    prompt_context: PromptContext, text: bytes, first: int, original: Block, instruction: str
) -> RewriteTask:
    # The whole text is masked, since the selection may begin in the middle of a key.
    row = text.count(b"\n", 0, first)
    lines = prompt_context.masker.mask(text.decode(), prompt_context.path).split("\n")[row : row + len(original.lines)]
    code = Block(lines, original.indent, original.literal).text
    return RewriteTask(prompt_context, "Lines to edit", code, instruction)


def _unparsed_block(text: str) -> Block:
    return _with_common_indent(Block(text.split("\n"), ""))


def _with_common_indent(block: Block) -> Block:
    lines = (line for row, line in enumerate(block.lines) if line.strip() and row not in block.literal)
    return replace(block, indent=min(map(indentation_of, lines), key=len, default=""))


def _fitted(block: Block, original: Block) -> str:
    return "\n".join(block.fitted_lines(original.indent, original.step, original))

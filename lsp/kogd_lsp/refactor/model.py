"""Asks the daemon's refactor model for one rewrite."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.messages import Chat, Chunk
from kogd_lsp.document import plain, size_bytes
from kogd_lsp.languages import Language
from kogd_lsp.privacy import PLACEHOLDER, Masker
from kogd_lsp.refactor import nodes, prompt
from kogd_lsp.refactor.answer import Answer
from kogd_lsp.refactor.draft import Change, Draft
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.source import Definition

MAX_INSTRUCTION_CHARACTERS = 4000
_BYTES_PER_TOKEN = 3
_SPARE_TOKENS = 768  # for what a rewrite adds; it also ends a model that loops
_TEMPLATE_BYTES = 300
_TOO_LONG = "it is too long for the model's context; name a smaller part of it, or use a model with a longer context"


@dataclass(frozen=True)
class Question:
    path: str
    language: Language
    outline: Sequence[str]
    place: str
    masked_code: str
    masker: Masker
    instruction: str
    is_enough: Callable[[str], bool] = lambda _: True  # asked of the code so far, whenever a fence closes


def clean_instruction(instruction: str) -> str:
    if not instruction.strip():
        raise RefusalError('the instruction is empty; say what should change, such as "add type hints"')
    if len(instruction) > MAX_INSTRUCTION_CHARACTERS:
        raise RefusalError(f"the instruction is over {MAX_INSTRUCTION_CHARACTERS:,} characters; shorten it")
    return plain(instruction).strip()


async def rewrite_definition(
    client: DaemonClient,
    draft: Draft,
    path: str,
    outline: Sequence[str],
    definition: Definition,
    instruction: str,
    fills: bool = False,
) -> Change:
    """Raises `RefusalError` or `DaemonError`. The change is not yet part of the draft."""
    draft.require_sound(definition)
    masker = Masker()
    code = masker.mask(Block.cut(draft.source, definition.start, definition.end).text)
    place = prompt.place_of(definition)
    question = Question(
        path,
        draft.source.language,
        outline,
        place,
        code,
        masker,
        instruction,
        lambda offered: draft.holds_rewrite(definition, offered),
    )
    change = draft.rewrite(definition, await ask(client, question), instruction, fills)
    require_credentials(question, "\n".join(edit.text for edit in change.edits))
    return change


async def ask(client: DaemonClient, question: Question) -> str:
    """The code of the answer, with its credentials back in place."""
    request = _request(question, (await client.hello(purpose="refactor")).context_bytes)
    text, code, reason = "", None, ""
    try:
        async with contextlib.aclosing(client.complete(request)) as replies:
            async for reply in replies:
                if not isinstance(reply, Chunk):
                    reason = reply.reason
                    continue
                text += reply.text
                if ("`" in reply.text or "~" in reply.text) and (code := _finished_code(question, text)) is not None:
                    break  # which cancels the explanation that models add
    except DaemonError as error:
        if error.code == "too_long":
            raise RefusalError(_TOO_LONG) from None
        raise
    if code is None:
        answer = Answer.read(text, question.masked_code)
        if reason != "stop" or answer.is_open:
            raise RefusalError("the answer was cut off")
        code = answer.code
    if not code.strip():
        raise RefusalError("the answer holds no code")
    if any(
        question.masker.unmask(each) == each and each not in question.masked_code for each in PLACEHOLDER.findall(code)
    ):
        raise RefusalError("the answer makes up or alters a masked credential")
    return question.masker.unmask(code)


def require_credentials(question: Question, rewritten: str) -> None:
    for word in filter(PLACEHOLDER.search, re.findall(r"\w+", question.masked_code)):
        if not re.search(rf"(?<!\w){re.escape(question.masker.unmask(word))}(?!\w)", rewritten):
            raise RefusalError("the answer drops or alters a credential that was masked; move that one by hand")


def _finished_code(question: Question, text: str) -> str | None:
    answer = Answer.read(text, question.masked_code)
    if answer.is_open or not answer.blocks:
        return None
    # After prose, the code as it was may be a quotation, with the new code still to come.
    original = nodes.tokens(question.masked_code)
    blocks = [each for each in answer.blocks if nodes.tokens(each) != original or not answer.prose.strip()]
    code = "\n\n".join(blocks)
    return code if blocks and question.is_enough(code) else None


def _request(question: Question, context_bytes: int) -> Chat:
    instruction = question.masker.mask(question.instruction)

    def turns(context: str) -> tuple[prompt.Turn, ...]:
        return prompt.turns(question.language, context, question.place, question.masked_code, instruction)

    def room_bytes(context: str) -> int:
        return context_bytes - _TEMPLATE_BYTES - sum(size_bytes(turn["content"]) for turn in turns(context))

    code_bytes = size_bytes(question.masked_code)
    if room_bytes("") < code_bytes:
        raise RefusalError(_TOO_LONG)
    wanted_bytes = code_bytes * 3 // 2 + _SPARE_TOKENS * _BYTES_PER_TOKEN
    outline_bytes = min(prompt.MAX_CONTEXT_BYTES, context_bytes // 4, room_bytes("") - wanted_bytes)
    context = prompt.context(question.path, question.language, question.outline, outline_bytes)
    return Chat(turns=turns(context), max_tokens=min(wanted_bytes, room_bytes(context)) // _BYTES_PER_TOKEN)

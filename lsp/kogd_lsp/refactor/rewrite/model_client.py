"""Asks the daemon's refactor model for one rewrite."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from kogd_comm.wire.client import DaemonClient, DaemonError
from kogd_comm.wire.messages import Chat, Chunk
from kogd_lsp.documents.document import plain, size_bytes
from kogd_lsp.privacy.masking.placeholders import PLACEHOLDER
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.indentation import Block
from kogd_lsp.refactor.rewrite import prompt
from kogd_lsp.refactor.rewrite.answer_selection import BlockSelector, SelectedCode, select_lines
from kogd_lsp.refactor.rewrite.answer_stream import ModelAnswer
from kogd_lsp.refactor.rewrite.draft import Change, Draft
from kogd_lsp.refactor.rewrite.prompt import PromptContext
from kogd_lsp.refactor.source import Definition

MAX_INSTRUCTION_CHARACTERS = 4000
_BYTES_PER_TOKEN = 3
_SPARE_TOKENS = 1024  # for what a rewrite adds; it also ends a model that loops
_TEMPLATE_BYTES = 300
_FENCE_AFTER_CODE = re.compile(r"(?<=[^`\s])(?=```+\s*\Z)")
_MODELS_OWN_ENDS = ("stop", "length")  # any other reason is a failure, even if the text looks complete
_MADE_UP = "the answer makes up or alters a masked credential"
_TOO_LONG = "it is too long for the model's context; name a smaller part of it, or use a model with a longer context"


@dataclass(frozen=True)
class RewriteTask:
    prompt_context: PromptContext
    label: str
    masked_code: str
    instruction: str
    select: Callable[[ModelAnswer, str], SelectedCode] = select_lines  # asked whenever a fence closes


def clean_instruction(instruction: str) -> str:
    if not instruction.strip():
        raise RefusalError('the instruction is empty; say what should change, such as "add type hints"')
    if len(instruction) > MAX_INSTRUCTION_CHARACTERS:
        raise RefusalError(f"the instruction is over {MAX_INSTRUCTION_CHARACTERS:,} characters; shorten it")
    return plain(instruction).strip()


async def rewrite_definition(
    client: DaemonClient,
    draft: Draft,
    prompt_context: PromptContext,
    definition: Definition,
    instruction: str,
    fills: bool = False,
) -> Change:
    """Raises `RefusalError` or `DaemonError`. The change is not yet part of the draft."""
    draft.require_parsable(definition)
    code = prompt_context.masker.mask(Block.cut(draft.source, definition.start, definition.end).text)
    selector = BlockSelector(definition, instruction)
    task = RewriteTask(prompt_context, prompt.label_of(definition), code, instruction, selector)
    change = draft.rewrite(definition, await ask(client, task), instruction, fills)
    require_credentials(task, "\n".join(edit.text for edit in change.edits))
    return change


async def ask(client: DaemonClient, task: RewriteTask) -> str:
    """Sends the request, and returns the code of the answer with its credentials restored."""
    request = _request(task, (await client.hello(purpose="refactor")).context_bytes)
    text, reason, selected = "", "", SelectedCode()
    try:
        async with contextlib.aclosing(client.complete(request, joins_chunks=True)) as replies:
            async for reply in replies:
                if not isinstance(reply, Chunk):
                    if (reason := reply.reason) not in _MODELS_OWN_ENDS:
                        raise DaemonError("the daemon broke off an answer; look at its log, and try again")
                    continue
                text += reply.text
                if "``" in (news := text[-len(reply.text) - 1 :]) or "~~" in news:
                    selected = _selected_so_far(task, text)
                    if not selected.may_go_on:
                        break  # which cancels the explanation that models add
    except DaemonError as error:
        if error.code == "too_long" and not text:  # once the answer has begun, the prompt was not the cause
            raise RefusalError(_TOO_LONG) from None
        raise
    if selected.may_go_on:
        text = _FENCE_AFTER_CODE.sub("\n", text)
        answer = ModelAnswer.read(text, task.masked_code, task.prompt_context.language)
        if answer.is_open and reason == "stop":  # a selection may begin or end in the middle of a string
            answer = ModelAnswer.read(text, task.masked_code)
        selected = task.select(answer, task.masked_code)
        if answer.is_open or (reason != "stop" and not selected.holds_rewrite):
            raise RefusalError("the answer was cut off")
    if not selected.code.strip():
        raise RefusalError("the answer holds no code")
    shown = {each for turn in request.turns for each in PLACEHOLDER.findall(turn["content"])}
    if not shown.issuperset(PLACEHOLDER.findall(selected.code)):  # it might stand for a value that the model never saw
        raise RefusalError(_MADE_UP)
    return task.prompt_context.masker.unmask(selected.code)


def require_credentials(task: RewriteTask, rewritten: str) -> None:
    if any(each not in task.masked_code for each in PLACEHOLDER.findall(rewritten)):
        raise RefusalError(_MADE_UP)
    for word in filter(PLACEHOLDER.search, re.findall(r"\w+", task.masked_code)):
        if not re.search(rf"(?<!\w){re.escape(task.prompt_context.masker.unmask(word))}(?!\w)", rewritten):
            raise RefusalError("the answer drops or alters a credential that was masked; move that one by hand")


def _selected_so_far(task: RewriteTask, text: str) -> SelectedCode:
    answer = ModelAnswer.read(text, task.masked_code, task.prompt_context.language)
    return task.select(answer, task.masked_code) if answer.blocks else SelectedCode()


def _request(task: RewriteTask, context_bytes: int) -> Chat:
    instruction = task.prompt_context.masker.mask(task.instruction)

    def turns(context: str) -> tuple[prompt.Turn, ...]:
        return prompt.turns(task.prompt_context.language, context, task.label, task.masked_code, instruction)

    free_bytes = context_bytes - _TEMPLATE_BYTES - sum(size_bytes(turn["content"]) for turn in turns(""))
    code_bytes = size_bytes(task.masked_code)
    if free_bytes < code_bytes:
        raise RefusalError(_TOO_LONG)
    wanted_bytes = code_bytes * 3 // 2 + _SPARE_TOKENS * _BYTES_PER_TOKEN
    outline_bytes = min(prompt.MAX_CONTEXT_BYTES, context_bytes // 4, free_bytes - wanted_bytes)
    context = task.prompt_context.text(outline_bytes)
    return Chat(turns=turns(context), max_tokens=min(wanted_bytes, free_bytes) // _BYTES_PER_TOKEN)

"""From a request's text to a prompt's ids, trimmed to the model's context."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kogd.errors import KogdError, RequestError
from kogd.prompts.budget import MAX_FILES, MAX_NAME_CHARACTERS, OUTPUT_SHARE, SUFFIX_SHARE
from kogd.prompts.chat_messages import OUTPUT_MARKERS, TOOL_CALL_OPENING
from kogd.prompts.chat_template import NO_TEMPLATE, ChatTemplate
from kogd.prompts.checkpoint_files import model_name, read_json
from kogd.prompts.edits.markers import MARKER
from kogd.prompts.formats import format_of_tokenizer
from kogd.prompts.hoisting import hoist_definitions
from kogd.prompts.output import OutputText
from kogd.prompts.requests import Continue, EditPrompt, HttpChat, TextRequest
from kogd.prompts.resume_points import ends_of, thinned, within
from kogd.prompts.token_healing import Healing, heal
from kogd.prompts.tokenizer import Tokenizer
from kogd.prompts.vocabulary import Ids
from kogd.prompts.whole_prompts import WholePrompts
from kogd_comm.fences import FenceStripper
from kogd_comm.wire.messages import Chat, Complete

MAX_STOP_IDS = 16  # the engine's limit; the daemon itself stops on every other control token
_CUT_STEPS = 16  # cuts move in steps of this share of the prompt, so that typing rarely costs the prefix cache
_MOST_CHARACTERS_PER_TOKEN = 6  # text beyond this would be trimmed anyway, so it is never tokenised
_USUAL_CHARACTERS_PER_TOKEN = 3
_MAX_HOISTED_TOKENS = 1024  # they are read again whenever the cursor enters another definition
_MARKDOWN_ENDINGS = (".md", ".markdown", ".mdx")  # where a fence may be the very text that is wanted
_MAX_PARTS = 4096
_MAX_STEMS = 128
_LONG_FIELD = re.compile(r"(\{(?:prefix|suffix|files)\})")  # a template's text between these is a heading


@dataclass(frozen=True)
class TokenizedPrompt:
    ids: Ids
    healing: Healing
    stop_ids: tuple[int, ...]
    resume_points: tuple[int, ...]


@dataclass(frozen=True)
class _Stem:
    """A FIM prompt up to the typed text, which is all that a keystroke changes."""

    source: tuple[object, ...]  # see `_stem_source`
    ids: Ids
    resume_points: list[int]
    typed_tokens: range  # with which the same files would be chosen, and nothing trimmed


class PromptBuilder:
    def __init__(
        self,
        tokenizer: Tokenizer,
        context_tokens: int,
        *,
        chat: bool = False,
        template: ChatTemplate | str = NO_TEMPLATE,
        model_ids: int | None = None,
        model_names: Sequence[str] = (),
    ) -> None:
        """`chat` wraps FIM prompts in a chat turn. `template` is the chat template, or the reason why there is none.

        `model_ids` is the model's vocabulary size, which may leave out some of the tokenizer's added tokens.
        """
        self.chat_problem = template if isinstance(template, str) else None
        self._template = template
        model_ids = model_ids or tokenizer.size
        self._whole = WholePrompts(tokenizer, context_tokens, model_ids)
        self._control_ids = _as_ids(list(tokenizer.control_ids.values()))
        spellings = {token: name for name, token in tokenizer.control_ids.items()}
        # DeepSeek-Coder's added tokens include plain letters, such as ü, which must not end an answer.
        self._letters = {token: name.encode() for token, name in spellings.items() if len(name) == 1}
        self._output_markers = self._letters | {
            token: name.encode() for token, name in spellings.items() if name in OUTPUT_MARKERS
        }
        self.tokenizer = tokenizer
        known_markers = {name for token, name in spellings.items() if token < model_ids}
        self.format = format_of_tokenizer(known_markers, *model_names, chat=chat)
        self._context_tokens = context_tokens
        self._limit_characters = context_tokens * _MOST_CHARACTERS_PER_TOKEN
        self._markers = {text: _as_ids([tokenizer.control_ids[name]]) for text, name in self.format.markers.items()}
        self._marker_pattern = re.compile(f"({'|'.join(map(re.escape, self._markers)) or '(?!)'})")
        self._begin = np.concatenate([_as_ids(tokenizer.begin_ids), self._render(self.format.question, "")])
        self._answer = self._render(self.format.answer, "")
        self.stop_ids = self._stop_ids(self.format.stops)
        self._stems: dict[str, _Stem] = {}  # each user's latest

    def prompt_tokens(self, max_tokens: int) -> int:
        """The longest prompt that leaves room for the output."""
        return self._context_tokens - max(1, min(max_tokens, self._context_tokens // OUTPUT_SHARE))

    def build(self, request: TextRequest, user: str = "") -> TokenizedPrompt:
        """A `Complete` is trimmed to fit. Any other request that does not fit is refused."""
        if isinstance(request, Complete):
            ids, healing, points = self._completion(request, user)
        else:
            ids, healing = self._whole_prompt(request, user), Healing()
            points = thinned(np.flatnonzero(np.isin(ids, self._control_ids)).tolist())  # markers begin turns and parts
        if not len(ids):  # an empty file; in training, an end token came before each document
            ids = _as_ids(self.stop_ids[:1]) if self.stop_ids else self.tokenizer.encode(["\n"])
        stop_ids = self._stop_ids(request.stops) if isinstance(request, EditPrompt) else self.stop_ids
        return TokenizedPrompt(ids, healing, stop_ids, within(points, len(ids)))

    def output(self, request: TextRequest, prompt: TokenizedPrompt) -> OutputText:
        """The incremental detokenizer for the ids that follow `prompt`."""
        if isinstance(request, EditPrompt):  # ending at any control token would pass a cut answer off as a whole one
            names = self.tokenizer.control_ids.items()
            spelled = {token: name.encode() for name, token in names if token not in prompt.stop_ids}
            return OutputText(self.tokenizer.vocabulary, 0, 0, output_markers=spelled)
        if not isinstance(request, Complete):
            opening = self._opening(request, prompt) if isinstance(request, HttpChat) else ""
            return OutputText(self.tokenizer.vocabulary, 0, 0, output_markers=self._output_markers, opening=opening)
        may_be_fenced = self.format.answer and not request.path.lower().endswith(_MARKDOWN_ENDINGS)
        fences = FenceStripper(request.typed.rpartition("\n")[2]) if may_be_fenced else None
        return OutputText(
            self.tokenizer.vocabulary, len(prompt.healing.cut_bytes), request.min_indent, fences, self._letters
        )

    def _stop_ids(self, stops: Sequence[str]) -> tuple[int, ...]:
        known = self.tokenizer.control_ids
        ids = [*(known[name] for name in stops if name in known), *self.tokenizer.end_ids]
        return tuple(dict.fromkeys(ids))[:MAX_STOP_IDS]

    def _opening(self, request: HttpChat, prompt: TokenizedPrompt) -> str:
        """What the prompt has written of the answer. Without its tag, thinking would pass for the answer or a call."""
        if request.must_call_tool:
            return TOOL_CALL_OPENING
        return "<think>\n" if self.tokenizer.control_ids.get("<think>") in prompt.ids[-2:].tolist() else ""

    def _whole_prompt(self, request: Chat | Continue, user: str) -> Ids:
        if isinstance(request, Chat):
            if isinstance(self._template, str):
                raise RequestError(self._template)
            return self._whole.of_chat(self._template, request, user)
        if isinstance(request.prompt, str):
            return self._whole.of_text(request.prompt, user, MARKER if isinstance(request, EditPrompt) else None)
        return self._whole.of_ids(request.prompt)

    def _completion(self, request: Complete, user: str) -> tuple[Ids, Healing, list[int]]:
        """Also gives the resume points: the ends of other files and of the prefix's parts, and the anchor.

        In every FIM format the text typed since the anchor goes last, as the start of the middle, so that a keystroke
        only appends to the prompt.
        """
        ids, last, points = self._from_stem(request, user) or self._arrange(request, user)
        healing = heal(last, self.tokenizer)
        return ids[: len(ids) - healing.cut_tokens], healing, points

    def _from_stem(self, request: Complete, user: str) -> tuple[Ids, Ids, list[int]] | None:
        """What `_arrange` would give, if only the typed text differs from the user's last request."""
        if (stem := self._stems.get(user)) is None or stem.source != _stem_source(request):
            return None
        typed = self.tokenizer.encode(self._typed_parts(request), user)
        if len(typed) not in stem.typed_tokens:
            return None
        return np.concatenate((stem.ids, typed)), typed, stem.resume_points

    def _arrange(self, request: Complete, user: str) -> tuple[Ids, Ids, list[int]]:
        """The ids, those of the text that they end with, and the resume points."""
        room = self.prompt_tokens(request.max_tokens) - len(self._begin) - len(self._answer)
        layout = self._layout(request, user, room // 2)
        room -= _heading_tokens(layout)
        pieces = self._pieces(request, user)
        texts = {name: np.concatenate(each) for name, each in pieces.items()}
        spare_tokens = room - sum(map(len, texts.values()))
        self._trim(texts, room, max(1, self.prompt_tokens(request.max_tokens) // _CUT_STEPS))

        body, prefix_index, has_all_files = [self._begin], 0, True
        for item in layout:
            if not isinstance(item, str):
                body.append(item)
            elif item == "files":
                files, spare_tokens = self._files(request, user, spare_tokens)
                body += files
                has_all_files = len(files) == len(request.files)
            else:
                prefix_index = len(body) if item == "prefix" else prefix_index
                body.append(texts[item])
        last = texts["typed" if self.format.infills else "prefix"]
        ids = np.concatenate([*body, self._answer, last] if self.format.infills else body)

        start = sum(map(len, body[:prefix_index]))
        trimmed = sum(map(len, pieces["prefix"])) - len(texts["prefix"])
        stable = pieces["prefix"][: -1 if self.format.infills else -2]  # more text would change the last pieces
        part_ends = [end for end in ends_of(stable, start - trimmed) if end > start]
        points = [*thinned([*ends_of(body[:prefix_index], 0), *part_ends]), start]
        if self.format.infills:
            points.append(len(ids) - len(last) - 1)  # before the marker, which ends a prompt with nothing typed
        if self.format.infills and spare_tokens >= 0:
            typed_tokens = range(0 if has_all_files else len(last), len(last) + spare_tokens + 1)
            self._keep_stem(request, user, ids[: len(ids) - len(last)].copy(), points, typed_tokens)
        return ids, last, points

    def _keep_stem(self, request: Complete, user: str, ids: Ids, points: list[int], typed_tokens: range) -> None:
        """A stem holds its request's text, even what the prompt left out, so their sizes and number are bounded."""
        texts = [request.path, request.repository, *request.prefix, request.suffix]
        texts += (text for file in request.files for text in (file.path, file.text))
        if len(texts) > _MAX_PARTS or sum(map(len, texts)) > self._limit_characters:
            return
        if len(self._stems) >= _MAX_STEMS and user not in self._stems:
            self._stems.clear()  # one step, so the threads that build long prompts need no lock
        self._stems[user] = _Stem(_stem_source(request), ids, points, typed_tokens)

    def _typed_parts(self, request: Complete) -> tuple[str, str, str]:
        return request.typed[-self._limit_characters :].rpartition("\n")  # only its last line is new

    def _pieces(self, request: Complete, user: str) -> dict[str, list[Ids]]:
        """Without FIM, the typed text is a part of the prefix."""
        prefix = _last_characters(request.prefix, self._limit_characters)
        typed = self._typed_parts(request)
        suffix = request.suffix[: self._limit_characters]
        if self.format.infills:
            parts = {"prefix": prefix, "suffix": [suffix], "typed": list(typed)}
            return {
                name: self.tokenizer.encode_pieces(texts, user, opens_document=name == "prefix")
                for name, texts in parts.items()
            }
        room_tokens = min(self.prompt_tokens(request.max_tokens) // SUFFIX_SHARE, _MAX_HOISTED_TOKENS)
        above = hoist_definitions(prefix, "".join(typed), suffix, room_tokens * _USUAL_CHARACTERS_PER_TOKEN, user)
        return {"prefix": self.tokenizer.encode_pieces([*above, *typed], user, opens_document=True)}

    def _layout(self, request: Complete, user: str, most_tokens: int) -> list[Ids | str]:
        """The template as a list: ids for its fixed text, and the name of each long field. Omits overlong paths."""
        names = {"repository": request.repository[:MAX_NAME_CHARACTERS], "path": request.path[-MAX_NAME_CHARACTERS:]}
        choices = [(self.format.one_file, names), (self.format.one_file, {"path": ""})]
        if self.format.repository and (request.repository or request.files):
            choices.insert(0, (self.format.repository, names))
        for template, fields in choices:
            layout: list[Ids | str] = [
                part.strip("{}") if index % 2 else self._render(part, user, **fields)
                for index, part in enumerate(_LONG_FIELD.split(template))
            ]
            if _heading_tokens(layout) <= most_tokens:
                break
        return layout

    def _files(self, request: Complete, user: str, spare_tokens: int) -> tuple[list[Ids], int]:
        """The other files that fit beside the edited one, and by how many tokens that may grow with the same choice."""
        spare_characters = spare_tokens * _MOST_CHARACTERS_PER_TOKEN
        files = []
        for file in request.files[:MAX_FILES]:
            if (characters := len(file.path) + len(file.text) + 1) > spare_characters:
                continue
            spare_characters -= characters
            text = file.text if file.text.endswith("\n") else file.text + "\n"
            if len(ids := self._render(self.format.context_file, user, path=file.path, text=text)) <= spare_tokens:
                spare_tokens -= len(ids)
                files.append(ids)
        return files, min(spare_tokens, spare_characters // _MOST_CHARACTERS_PER_TOKEN)

    def _render(self, template: str, user: str, **fields: str) -> Ids:
        """The markers are found before the fields are filled in, so a field's text stays text."""
        pieces = (
            self._markers[part] if index % 2 else self.tokenizer.encode([part.format(**fields)], user)
            for index, part in enumerate(self._marker_pattern.split(template))
            if part
        )
        return np.concatenate([_as_ids(()), *pieces])

    def _trim(self, texts: dict[str, Ids], room: int, step: int) -> None:
        """Drops what is farthest from the cursor: the suffix's end down to its share, then the prefix's start."""
        excess = sum(map(len, texts.values())) - room
        if excess <= 0:
            return
        excess = -(-excess // step) * step
        if "suffix" in texts:
            kept = max(len(texts["suffix"]) - excess, min(len(texts["suffix"]), room // SUFFIX_SHARE))
            excess -= len(texts["suffix"]) - kept
            texts["suffix"] = texts["suffix"][:kept]
        for name in ("prefix", "typed"):
            if name in texts and excess > 0:
                cut = self._line_start(texts[name], excess, step)
                excess -= min(cut, len(texts[name]))
                texts[name] = texts[name][cut:]

    def _line_start(self, ids: Ids, start: int, reach: int) -> int:
        """Moves a cut to just after a newline, if one is within reach."""
        for index, token in enumerate(ids[start : start + reach].tolist(), start + 1):
            if self.tokenizer.vocabulary.spellings[token].endswith(b"\n"):
                return index
        return start


def load_prompts(folder: Path, vocabulary_size: int, context_tokens: int, infill: str) -> PromptBuilder:
    """From a checkpoint's tokenizer, which must fit its model."""
    tokenizer = Tokenizer.load(folder)
    template: ChatTemplate | str
    try:
        template = ChatTemplate.load(folder, tokenizer.control_ids)
    except KogdError as problem:  # the model still completes
        template = str(problem)
    config = read_json(folder / "config.json")
    names = model_name(folder), str(config.get("gguf_name")), str(config.get("model_type"))
    prompts = PromptBuilder(
        tokenizer,
        context_tokens,
        chat=infill == "chat",
        template=template,
        model_ids=vocabulary_size,
        model_names=names,
    )
    if max(*tokenizer.vocabulary.spellings, *tokenizer.begin_ids, *prompts.stop_ids) >= vocabulary_size:
        raise KogdError(
            f"the tokenizer in {folder} has {tokenizer.size:,} tokens, and the model only "
            f"{vocabulary_size:,}; use the tokenizer.json that came with these weights"
        )
    return prompts


def _stem_source(request: Complete) -> tuple[object, ...]:
    return request.path, request.repository, request.files, request.prefix, request.suffix, request.max_tokens


def _heading_tokens(layout: Sequence[Ids | str]) -> int:
    return sum(len(item) for item in layout if not isinstance(item, str))


def _as_ids(ids: Sequence[int]) -> Ids:
    return np.array(ids, dtype=np.int32)


def _last_characters(parts: Sequence[str], limit_characters: int) -> list[str]:
    if len(parts) > _MAX_PARTS:  # looking up that many costs more than tokenising them
        parts = ["".join(parts)]
    kept = []
    for part in reversed(parts):
        kept.append(part[-limit_characters:])
        limit_characters -= len(part)
        if limit_characters <= 0:
            break
    return kept[::-1]

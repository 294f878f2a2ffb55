"""Tokenizes the prompts that are never trimmed: chats, and prompts that a client built itself."""

import itertools
import re
from collections.abc import Callable, Iterator

import numpy as np

from kogd.errors import RequestError
from kogd.prompts.budget import HOPELESS_CHARACTERS_PER_TOKEN
from kogd.prompts.chat_escaping import unescape
from kogd.prompts.chat_messages import count_characters
from kogd.prompts.chat_template import ChatTemplate
from kogd.prompts.requests import chat_contents
from kogd.prompts.tokenizer import Tokenizer
from kogd.prompts.vocabulary import Ids
from kogd_comm.wire.messages import Chat


class WholePrompts:
    def __init__(self, tokenizer: Tokenizer, context_tokens: int, model_ids: int) -> None:
        self._tokenizer = tokenizer
        self._context_tokens = context_tokens
        control_ids = {name: token for name, token in tokenizer.control_ids.items() if token < model_ids}
        longest_first = sorted(control_ids, key=len, reverse=True)
        self._marker = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._known_ids = {*tokenizer.vocabulary.spellings, *control_ids.values()}

    def of_chat(self, template: ChatTemplate, request: Chat, user: str) -> Ids:
        self._check_characters(count_characters(chat_contents(request)))
        return self._gather(self._pieces(template.render(request), user, unescape))

    def of_text(self, text: str, user: str, only: re.Pattern[str] | None = None) -> Ids:
        """With the tokenizer's BOS, unless the text begins with it. Control tokens that are not `only` stay text."""
        self._check_characters(len(text))
        ids, begin = self._gather(self._pieces(text, user, str, only)), self._tokenizer.begin_ids
        if tuple(ids[: len(begin)].tolist()) == begin:
            return ids
        return self._gather(iter([np.array(begin, dtype=np.int32), ids]))

    def of_ids(self, ids: tuple[int, ...]) -> Ids:
        if len(ids) >= self._context_tokens:
            raise self._too_long(f"{len(ids):,} tokens")
        if unknown := set(ids) - self._known_ids:
            raise RequestError(f"the prompt holds the id {min(unknown)}, which this model lacks; use its tokenizer")
        return np.array(ids, dtype=np.int32)

    def _pieces(
        self, text: str, user: str, restore: Callable[[str], str], only: re.Pattern[str] | None = None
    ) -> Iterator[Ids]:
        tokenizer, start, before = self._tokenizer, 0, None
        markers = (found for found in self._marker.finditer(text) if only is None or only.fullmatch(found[0]))
        for marker in itertools.chain(markers, [None]):
            stretch = text[start : marker.start() if marker else None]
            if before in tokenizer.strip_after:
                stretch = stretch.lstrip()
            if marker and marker[0] in tokenizer.strip_before:
                stretch = stretch.rstrip()
            yield from tokenizer.encode_gradually(restore(stretch), user, first=not start)
            if marker:
                start, before = marker.end(), marker[0]
                yield np.array([tokenizer.control_ids[before]], dtype=np.int32)

    def _gather(self, pieces: Iterator[Ids]) -> Ids:
        """Stops reading soon after the context is full. A near miss still gets its exact count."""
        kept, count = [np.empty(0, dtype=np.int32)], 0
        for piece in pieces:
            if count > self._context_tokens * 5 // 4:
                raise self._too_long(f"over {count:,} tokens")
            kept.append(piece)
            count += len(piece)
        if count >= self._context_tokens:
            raise self._too_long(f"{count:,} tokens")
        return np.concatenate(kept)

    def _check_characters(self, count: int) -> None:
        if count > self._context_tokens * HOPELESS_CHARACTERS_PER_TOKEN:
            raise self._too_long(f"{count:,} characters")

    def _too_long(self, size: str) -> RequestError:
        return RequestError(
            f"the prompt has {size}, and the model's context holds {self._context_tokens:,} tokens, "
            "answer included; send less text",
            "too_long",
        )

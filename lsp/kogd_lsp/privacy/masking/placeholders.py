"""The placeholders of one request, and how their values are put back into what the model writes."""

import re

HIDDEN = "MASKED_SECRET"
_UNKNOWN = "MASKED_0_SECRET"
WHOLE_PLACEHOLDER = re.compile(r"MASKED_(?:[0-9]+_)?SECRET")
# Also as a model misquotes it.
PLACEHOLDER = re.compile(r"MASKED_(?:[0-9]+_?)?SECRET|MASKED_[0-9]+|MASKED_SEC(?:RE?)?\b")
_BEGUN_PLACEHOLDER = re.compile(r"(?:M|MA|MAS|MASK|MASKE|MASKED|MASKED_[0-9]*_?(?:S|SE|SEC|SECR|SECRE)?)\Z")
_OPENING_QUOTE = re.compile(r"""(?:\b[bfru]{1,2}|[@$])?["'`]\Z""", re.IGNORECASE)
_QUOTE_CHARACTERS = 4  # enough for a quote with its prefix
_DEPENDS_ON_QUOTES = re.compile(r"""["'`\\${}]""")

Pieces = tuple[str, ...]  # alternately plain text and a credential, starting and ending with plain text


class Placeholders:
    """Equal values share a placeholder. Unless it `numbers_first`, the first is `MASKED_SECRET`, with no number."""

    def __init__(self, *, numbers_first: bool = False) -> None:
        self._numbers_first = numbers_first
        self._placeholders: dict[str, str] = {}
        self._values: dict[str, tuple[str, set[str]]] = {}  # each with the quotes that it stood in
        self._tail = ""  # of the last text, since the cursor may stand between a quote and its value

    @property
    def values(self) -> list[str]:
        return list(self._placeholders)

    def join(self, pieces: Pieces) -> str:
        texts = list(pieces)
        for index in range(1, len(texts), 2):
            value, number = pieces[index], len(self._placeholders) + 1
            new = f"MASKED_{number}_SECRET" if number > 1 or self._numbers_first else HIDDEN
            texts[index] = placeholder = self._placeholders.setdefault(value, new)
            before = self._tail + pieces[0] if index == 1 else pieces[index - 1]
            self._values.setdefault(placeholder, (value, set()))[1].add(_quote_at_end(before))
        self._tail = (self._tail + pieces[-1][-_QUOTE_CHARACTERS:])[-_QUOTE_CHARACTERS:]
        return "".join(texts)

    def restore(self, text: str, before: str = "") -> str:
        """Leaves unknown placeholders as they are. A value that its new quotes would alter is not restored either."""

        def value_of(match: re.Match[str]) -> str:
            value, quotes = self._values.get(match[0], (match[0], set()))
            leading = before[-_QUOTE_CHARACTERS:] + text[max(match.start() - _QUOTE_CHARACTERS, 0) : match.start()]
            is_requoted = (quote := _quote_at_end(leading)) not in quotes and bool(quote)
            return _UNKNOWN if is_requoted and _DEPENDS_ON_QUOTES.search(value) else value

        return WHOLE_PLACEHOLDER.sub(value_of, text)

    def conceal(self, text: str) -> str:
        """Masks restored text again, for a report."""
        if not self._placeholders:
            return text
        values = "|".join(map(re.escape, sorted(self._placeholders, key=len, reverse=True)))
        return re.sub(rf"(?<![^\W_])(?:{values})", lambda value: self._placeholders[value[0]], text)

    def is_left_in(self, text: str) -> bool:
        """Whether restored text still holds a placeholder, which must not reach the user's file."""
        return any(each not in self._placeholders for each in PLACEHOLDER.findall(text))


class RestoredStream:
    """Restores values in the model's text as it streams in. The result does not depend on the chunking."""

    def __init__(self, placeholders: Placeholders, before: str) -> None:
        self._placeholders, self._before, self._held = placeholders, before, ""
        self._has_values = bool(placeholders.values)

    def push(self, chunk: str, *, is_last: bool = False) -> str:
        text = self._held + chunk
        begun = _BEGUN_PLACEHOLDER.search(text) if self._has_values and not is_last else None
        text, self._held = (text[: begun.start()], begun[0]) if begun else (text, "")
        restored = self._placeholders.restore(text, self._before)
        self._before = (self._before + text)[-_QUOTE_CHARACTERS:]
        return restored


def _quote_at_end(text: str) -> str:
    quote = _OPENING_QUOTE.search(text[-_QUOTE_CHARACTERS:])
    return quote[0] if quote else ""

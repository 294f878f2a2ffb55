"""Checks a tool call's arguments against a client's JSON schema, in bounded time and without fetching anything."""

import re
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jsonschema
import re2
import referencing

from kogd.errors import one_line
from kogd.frontends.http.errors import invalid, unsupported
from kogd.frontends.http.limits import MAX_SCHEMA_CHECK_S

_MAX_QUOTE_CHARACTERS = 160
_PATTERN_OPTIONS = re2.Options()
_PATTERN_OPTIONS.log_errors = False  # logs hold none of users' text
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|.)")


class StrictSchema:
    def __init__(self, schema: dict[str, Any], path: str) -> None:
        """`path` is the schema's place in the request, for error messages."""
        self._path = path
        self._schema = self._prepared(schema)

    def matches(self, arguments: dict[str, Any]) -> bool:
        """Raises `ApiError` if the schema itself is at fault."""
        deadline_s = time.thread_time() + MAX_SCHEMA_CHECK_S

        def with_deadline(keyword: Callable[..., Any]) -> Callable[..., Any]:
            def check(*inputs: Any) -> Any:
                if time.thread_time() > deadline_s:  # references can make a small schema take exponential time
                    raise TimeoutError(f"it took over {MAX_SCHEMA_CHECK_S:g} s")
                return keyword(*inputs)

            return check

        draft = jsonschema.Draft202012Validator
        linear = {"pattern": _pattern, "uniqueItems": _unique_items}  # the deadline cannot interrupt a keyword
        keywords = {name: with_deadline(each) for name, each in {**draft.VALIDATORS, **linear}.items()}
        validator = jsonschema.validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
        try:  # the empty registry keeps references within the schema
            return bool(validator(self._schema, registry=referencing.Registry()).is_valid(arguments))
        except Exception as error:  # a malformed schema can fail in any way
            why = one_line(error, _MAX_QUOTE_CHARACTERS)
            raise invalid(self._path, f"cannot be checked ({why}); correct it, or leave out `strict`") from None

    def _prepared(self, value: Any) -> Any:
        """A copy without `$schema`, which would hand the check to a validator that lacks our limits."""
        if isinstance(value, list):
            return [self._prepared(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "patternProperties" in value:  # the library matches these by backtracking
            raise unsupported(self._path, "leave out `patternProperties` or `strict`")
        return {key: self._prepared(item) for key, item in value.items() if key != "$schema" or type(item) is not str}


def _pattern(validator: object, pattern: str, value: object, schema: object) -> Iterator[jsonschema.ValidationError]:
    """With RE2, which takes linear time for any pattern, but spells JavaScript's code point escapes otherwise."""
    pattern = _ESCAPE.sub(lambda escape: rf"\x{{{escape[1]}}}" if escape[1] else escape[0], pattern)
    try:
        if isinstance(value, str) and not re2.search(pattern, value, _PATTERN_OPTIONS):
            yield jsonschema.ValidationError("the text does not match its pattern")
    except re2.error:
        raise ValueError(
            f"a pattern is malformed, looks around or back, or repeats over 1,000 times: {pattern}"
        ) from None


def _unique_items(
    validator: object, is_wanted: bool, value: object, schema: object
) -> Iterator[jsonschema.ValidationError]:
    """The library compares every pair of objects, which takes seconds for a few thousand."""
    if is_wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield jsonschema.ValidationError("an item is repeated")


def _hashable(value: Any) -> Hashable:
    """Equal where JSON Schema's values are: 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value

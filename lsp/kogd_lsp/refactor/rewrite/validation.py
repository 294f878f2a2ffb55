"""Refuses answers that leave code out: placeholder comments, stub bodies and bare ellipses."""

import re
from collections import Counter
from collections.abc import Iterable

from tree_sitter import Node

from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.rewrite import instructions, overloads
from kogd_lsp.refactor.source import Definition, Source, starting_in

_PART = r"(?:code|function|method|class|file|body|implementation|logic|lines?|definition|stuff)s?"
_STAYS = r"(?:(?:is|are|remains?|stays?)\ )?(?:unchanged|omitted|the\ same\W*$|as\ (?:is|before|it\ was))"
_PLACEHOLDER = re.compile(
    rf"""(?ix)
      ^\W*(?:\.\.\.|…|unchanged\ (?:below|above|from\ here))
    | \b(?:rest|remainder)\ (?:of\ (?:\w+\ ){{0,2}}{_PART}\ )?{_STAYS}
    | ^\W*(?:keep\ )?(?:the\ |your\ |all\ )?
      (?:(?:rest|remainder)\ of\ (?:the\ |your\ |this\ )?|(?:existing|remaining|other|original|previous|same|more)\ )
      (?:\w+\ )?{_PART}(?:\W*$|\ *[(.…]|\ (?:go(?:es)?\ )?here|\ as\ |\ remain|\ stay|\ continu|\ follow|\ below)
    | ^\W*(?:\w+\ ){{0,3}}{_PART}\ (?:{_STAYS}|(?:go(?:es)?\ )?here\W*$)
    | \bfor\ brevity\b | \b(?:implement|fill\ in|keep)\ the\ rest\W*$
    """
)
# These count only on a line of their own. After a statement, they describe that statement.
_LONE_PLACEHOLDER = re.compile(
    r"""(?ix) ^\W*(?:everything\ else\ )?(?:(?:is|remains|stays)\ )?
      (?:unchanged|omitted|snip|etc|and\ so\ on|no\ changes?(?:\ \w+)?
      |(?:the\ )?same(?:\ as\ \w+)?|as\ (?:before|above))\W*$
    """
)
_ENDS_STATEMENT = re.compile(r"""[\w)\]"';,](?<!\bpass)\s*$""")
_ABOUT_OTHER_CODE = re.compile(r"(?i)\b(?:methods|functions|members|fields|imports|class|classes|file|module)\b")
_EMPTYING = re.compile(
    r"(?i)stub|no-?op|abstract|do(?:es)? nothing|(?:empty|remove|delete) (?:the |its )?body|not ?implemented"
)
_TODO = re.compile(r"\b(?:TODO|FIXME)\b", re.IGNORECASE)


def relevant_comments(source: Source, new: Definition) -> list[Node]:
    """The comments that could hide missing code. One such as "other methods" outside the definition cannot."""
    answer = new.source
    functions = [each for each in answer.definitions if each.kind == "function"]

    def matters(comment: Node) -> bool:
        if new.start <= comment.start_byte < new.end:
            return True
        if answer.of(comment).strip().encode() in source.text:
            return False
        if any(each.start <= comment.start_byte < each.end for each in functions):
            return True
        return comment.start_byte > new.start and not _ABOUT_OTHER_CODE.search(answer.of(comment))

    return list(filter(matters, answer.all_of("comment")))


def refuse_placeholders(answer: Source, original: str, comments: list[Node]) -> None:
    _refuse_comments(map(answer.of, comments), _PLACEHOLDER, original)
    alone = (
        each
        for each in comments
        if not _ENDS_STATEMENT.search(answer.between(answer.line_start(each.start_byte), each.start_byte))
    )
    _refuse_comments(map(answer.of, alone), _LONE_PLACEHOLDER, original)


def refuse_placeholder_lines(code: str, original: str) -> None:
    """For a language that we do not parse."""
    comments = re.findall(r"(?m)^[ \t]*(?:#|//|/\*|--|;|%|<!--|\.\.\.).*", code)
    for pattern in (_PLACEHOLDER, _LONE_PLACEHOLDER):
        _refuse_comments(comments, pattern, original)


def refuse_excerpt(code: str, original: str, instruction: str) -> None:
    """Given a whole file, a model may answer with only the part that it has changed."""
    before, after = (set(re.findall(r"\w+", text)) for text in (original, code))
    is_short = 2 * len(after) < len(before) and 2 * (code.count("\n") + 1) <= original.count("\n") + 1
    if is_short and not instructions.shortens(instruction):
        raise RefusalError("the answer holds only a part of the file; name the lines to change as FILE:FIRST-LAST")


def refuse_lost_lines(code: str, original: str, instruction: str) -> None:
    """Asked to add an entry, a model may answer with the new one alone."""
    if not instructions.only_adds(instruction):
        return
    kept = set(re.findall(r"\w+", code))
    for number, line in enumerate(original.split("\n"), 1):
        words = re.findall(r"\w+", line)
        if words and kept.isdisjoint(words) and not re.match(r"\s*(?:#|//|/?\*|--)", line):
            raise RefusalError(f"the answer leaves out the code's line {number}, though it was only to add")


def _refuse_comments(comments: Iterable[str], pattern: re.Pattern[str], original: str) -> None:
    """A comment that the original also has is not a placeholder."""
    said = " ".join(original.split())
    for comment in comments:
        text = " ".join(comment.split())
        if pattern.search(text) and text not in said:
            raise RefusalError(f"the answer holds a placeholder ({text[:60]})")


def refuse_empty_bodies(old: Definition, new: Definition, instruction: str) -> None:
    for before, member in overloads.paired(old, new).items():
        if member and is_empty(member) and not is_empty(before) and not _EMPTYING.search(instruction):
            raise RefusalError(f"the answer has a placeholder for the body of {member.name}")
    if _bare_ellipses(new) > _bare_ellipses(old) and not re.search(r"\.\.\.|(?i:stub)", instruction):
        raise RefusalError("the answer holds a placeholder (...)")


def refuse_lost_conditions(source: Source, old: str, new: str, instruction: str) -> None:
    """Where the grammar does not pair `#if` with `#endif`, losing one of them or a branch is no syntax error."""
    before, after = (Counter(source.rules.condition_line.findall(text)) for text in (old, new))
    if (lost := before - after) and not instructions.displaces(instruction):
        raise RefusalError(f"the answer leaves out #{min(lost)}")
    if after["if"] - after["endif"] != before["if"] - before["endif"]:
        raise RefusalError("the answer's #if and #endif lines do not pair up")


def is_empty(function: Definition) -> bool:
    stub = function.source.rules.stub_statement
    return function.kind == "function" and all(map(stub.fullmatch, _statements(function)))


def is_stub(function: Definition) -> bool:
    """Whether the function's body is empty, or has a TODO comment."""
    comments = starting_in(function.source.all_of("comment"), function.statement.start_byte, function.end)
    return is_empty(function) or any(_TODO.search(function.source.of(each)) for each in comments)


def _statements(function: Definition) -> list[str]:
    source = function.source
    body = function.body
    if body is None:  # unless it is only empty, there is no body to fill, as in an abstract method
        return [] if source.has_capture(function.node, "empty") else [source.of(function.node)]
    if not source.has_capture(body, "block"):
        return [source.of(body)]
    docstring = source.docstring_of(body)
    lists = (each.named_children if source.has_capture(each, "statements") else [each] for each in body.named_children)
    statements = [each for listed in lists for each in listed]
    return [source.of(each) for each in statements if not source.is_a(each, "comment") and each != docstring]


def _bare_ellipses(definition: Definition) -> int:
    lines = re.compile(rb"^[ \t]*(\.\.\.)[ \t]*(?:#.*)?$", re.MULTILINE)
    found = lines.finditer(definition.source.text, definition.start, definition.end)
    return sum(len(definition.source.captured("ellipsis", *match.span(1))) for match in found)

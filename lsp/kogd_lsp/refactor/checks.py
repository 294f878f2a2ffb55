"""Tells an answer that leaves code out from one that is whole."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import SequenceMatcher

from tree_sitter import Node

from kogd_lsp.refactor import nodes
from kogd_lsp.refactor.errors import RefusalError
from kogd_lsp.refactor.source import Definition, Source

REMOVAL = re.compile(r"(?i)\b(?:remov|drop|delet|strip|inlin|merg|replac|without|no longer|get rid)")
_REMOVES_MEMBERS = re.compile(r"(?i)\b(?:remov|drop|delet|inlin|merg|combin|get rid|dataclass|record\b)")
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
# After a statement, these speak of that statement.
_LONE_PLACEHOLDER = re.compile(
    r"""(?ix) ^\W*(?:everything\ else\ )?(?:(?:is|remains|stays)\ )?
      (?:unchanged|omitted|snip|etc|and\ so\ on|no\ changes?(?:\ \w+)?
      |(?:the\ )?same(?:\ as\ \w+)?|as\ (?:before|above))\W*$
    """
)
_ENDS_STATEMENT = re.compile(r"""[\w)\]"';,](?<!\bpass)\s*$""")
_HINT_OF_MORE = re.compile(
    r"(?i)\b(?:rest|unchanged|existing|remain\w*|same|omitted|continues?|as before|other cases)\b|\.\.\.|…"
)
_ABOUT_OTHER_CODE = re.compile(r"(?i)\b(?:methods|functions|members|fields|imports|class|classes|file|module)\b")
_SIMILAR = 0.6
_EMPTYING = re.compile(
    r"(?i)stub|no-?op|abstract|do(?:es)? nothing|(?:empty|remove|delete) (?:the |its )?body|not ?implemented"
)
_STUB_STATEMENT = re.compile(
    r"""(?isx) (?: pass | \.\.\. | (?:todo|unimplemented)!.* | raise\ NotImplemented.*
    | (?:throw|panic|error|assert)\b.*(?:todo|not\ ?(?:yet\ )?implemented|unimplemented|unsupportedoperation).* );?"""
)
_TODO = re.compile(r"\b(?:TODO|FIXME)\b", re.IGNORECASE)


def remarks_that_matter(source: Source, answer: Source, new: Definition) -> list[Node]:
    """A comment such as "other methods" may stand for the code round the definition, which stays anyway."""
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
    _refuse_remarks(map(answer.of, comments), _PLACEHOLDER, original)
    alone = (
        each
        for each in comments
        if not _ENDS_STATEMENT.search(answer.between(answer.line_start(each.start_byte), each.start_byte))
    )
    _refuse_remarks(map(answer.of, alone), _LONE_PLACEHOLDER, original)
    # Where no code follows a comment in its block, vaguer words are enough.
    closing = (each for each in comments if answer.starts_line(each.start_byte) and each.next_named_sibling is None)
    _refuse_remarks((answer.of(each) for each in closing if each.parent != answer.root), _HINT_OF_MORE, original)


def refuse_placeholder_lines(code: str, original: str) -> None:
    """For a language that we do not parse."""
    remarks = re.findall(r"(?m)^[ \t]*(?:#|//|/\*|--|;|%|<!--|\.\.\.).*", code)
    for pattern in (_PLACEHOLDER, _LONE_PLACEHOLDER):
        _refuse_remarks(remarks, pattern, original)


def _refuse_remarks(remarks: Iterable[str], pattern: re.Pattern[str], original: str) -> None:
    """What the original says itself is no placeholder."""
    said = " ".join(original.split())
    for remark in remarks:
        text = " ".join(remark.split())
        if pattern.search(text) and text not in said:
            raise RefusalError(f"the answer holds a placeholder ({text[:60]})")


def refuse_omissions(source: Source, old: Definition, answer: Source, new: Definition, instruction: str) -> None:
    before, after = members(source, old), members(answer, new)
    for path, member in after.items():
        if path not in before or is_empty(source, before[path]):
            continue
        if is_empty(answer, member) and not _EMPTYING.search(instruction):
            raise RefusalError(f"the answer has a placeholder for the body of {member.name}")
    if _bare_ellipses(answer, new) > _bare_ellipses(source, old) and not re.search(r"\.\.\.|(?i:stub)", instruction):
        raise RefusalError("the answer holds a placeholder (...)")
    lost = [each.name for each in lost_members(source, old, answer, new) if each.name not in nodes.tokens(instruction)]
    if lost and not _REMOVES_MEMBERS.search(instruction):
        raise RefusalError(f"the answer leaves out {', '.join(lost)}")
    if dropped := _declared_beside(source, old) - set(nodes.tokens(answer.of(new.statement))):
        raise RefusalError(f"the answer leaves out {', '.join(sorted(dropped))}")


def lost_members(source: Source, old: Definition, answer: Source, new: Definition) -> list[Definition]:
    """Those of a class that the answer has under no name."""
    if old.kind != "class":
        return []
    before, after = members(source, old), members(answer, new)
    gained = [nodes.tokens(answer.of(each.body or each.node)) for path, each in after.items() if path not in before]
    lost = []
    for member in (each for path, each in before.items() if path not in after and each.parent is old):
        code = nodes.tokens(source.of(member.body or member.node))
        if heir := next((each for each in gained if SequenceMatcher(None, code, each).ratio() >= _SIMILAR), None):
            gained.remove(heir)
        else:
            lost.append(member)
    return lost


def _declared_beside(source: Source, definition: Definition) -> set[str]:
    """The other names of a statement such as `const f = () => 1, limit = 5`."""
    binder = definition.name_node and definition.name_node.parent
    if binder is None or binder.parent is None or binder.type not in ("variable_declarator", "type_spec", "var_spec"):
        return set()
    names = (nodes.name_in(each) for each in binder.parent.named_children if each != binder)
    return {source.of(name) for name in names if name is not None and name.type in nodes.IDENTIFIERS}


def members(source: Source, holder: Definition) -> dict[tuple[tuple[str, ...], int], Definition]:
    """A definition and those inside it, by their path from it and their rank among overloads."""
    seen: Counter[tuple[str, ...]] = Counter()
    found = {}
    for each in source.definitions:
        if each.kind != "namespace" and holder.holds(each) and holder in each.lineage:
            path = each.path[len(holder.path) :]
            found[path, seen[path]] = each
            seen[path] += 1
    return found


def is_empty(source: Source, function: Definition) -> bool:
    return function.kind == "function" and all(map(_STUB_STATEMENT.fullmatch, _statements(source, function)))


def is_stub(source: Source, function: Definition) -> bool:
    """Its body is empty, or has a note that work remains."""
    start = function.statement.start_byte
    comments = (each for each in source.all_of("comment") if start <= each.start_byte < function.end)
    return is_empty(source, function) or any(_TODO.search(source.of(each)) for each in comments)


def _statements(source: Source, function: Definition) -> list[str]:
    body = function.body
    if body is None:  # Lua has no node for an empty body; `= default` and abstract methods have none to fill
        return [] if source.of(function.node).endswith("end") else [source.of(function.node)]
    if body.type not in ("block", "statement_block", "compound_statement", "constructor_body"):
        return [source.of(body)]
    docstring = source.docstring_of(body)
    return [source.of(each) for each in body.named_children if each.type not in nodes.COMMENTS and each != docstring]


def _bare_ellipses(source: Source, definition: Definition) -> int:
    lines = re.compile(rb"^[ \t]*(\.\.\.)[ \t]*(?:#.*)?$", re.MULTILINE)
    found = (match.span(1) for match in lines.finditer(source.text, definition.start, definition.end))
    return sum(
        (node := source.root.descendant_for_byte_range(*span)) is not None and node.type == "ellipsis" for span in found
    )

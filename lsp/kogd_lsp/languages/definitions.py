"""Reads definitions from a syntax tree, in any language, by the captures in its `definitions.scm`.

What kind of node it is. A kind goes by the node's type alone, so its pattern is a bare type or a list of them. If a
type has several kinds, the first in this list counts.

    @function     a function or method, named or not
    @class        a type whose members are definitions in their own right
    @extension    holds more members of a type that is defined elsewhere, as Rust's `impl` does
    @namespace    holds definitions that are members of no type
    @type         a type that is taken as a whole
    @table        a value whose members are parted by commas, and may be functions
    @value        a constant or variable
    @wrapper      belongs to the definition in its last child, as `export` and a decorator do
    @group        a keyword, followed by one definition or a list of them in parentheses
    @transparent  its children count as children of its parent, as those of `#ifdef` do
    @label        applies to the members below it, as `public:` does
    @ignored      defines nothing, though it has a name

Any other node with a name is a plain declaration. A node's name and body are its `name` and `body` fields, as is the
custom among grammars. A pattern that starts at the node can say more:

    @name           its name, where that is not the `name` field
    @name.unlisted  a name that summaries of other files leave out: an operator, a key, the first of several variables
    @declarator     the child in which its name is to be looked for
    @owner          the type that it is a member of, where that is written in the definition itself
    @enumerators    a list of further definitions, whose names are used without the name of their type

A node that is `@conditional`, as Python's `if` and `try` are, holds definitions that other files' summaries show.

For a function or type that is met anywhere in the tree, these lead to the statement that defines it:

    @anonymous    its own name is seen only inside it, so it is known by the name that it is given
    @binder       gives its name to the value in it
    @values       a list of values between a binder and one of them
    @arguments    those of a call. A function among them takes the name that the result is given, unless in a `@block`.
    @specifier    stands as the `type` of a statement, and only mentions a type if it has no body
    @decorator    belongs to the definition below it
    @identifier   any name, used or defined
"""

from typing import Literal, NamedTuple, get_args

from tree_sitter import Node

from kogd_lsp.languages.language import Language
from kogd_lsp.languages.queries import Captures, ancestors, captures_at, is_a

NodeKind = Literal[
    "function", "class", "extension", "namespace", "type", "table", "value",
    "wrapper", "group", "transparent", "label", "ignored", "declaration",
]  # fmt: skip
CONTAINERS = ("class", "extension", "namespace")

_KINDS: tuple[NodeKind, ...] = get_args(NodeKind)
_MOST_ENUMERATORS = 40

_kinds_by_type: dict[tuple[Language, int], NodeKind] = {}  # a query for each node would slow a jump by a quarter


class Declaration(NamedTuple):
    kind: NodeKind
    node: Node
    statement: Node  # the node with its wrappers
    name: Node | None
    owner: Node | None
    enumerators: list[Node]  # their names

    @property
    def body(self) -> Node | None:
        return body_of(self.node)


def kind_of(language: Language, node: Node) -> NodeKind:
    if (kind := _kinds_by_type.get((language, node.kind_id))) is None:
        captures = captures_at(language, node)
        kind = next((each for each in _KINDS if each in captures), "transparent" if node.is_error else "declaration")
        _kinds_by_type[language, node.kind_id] = kind
    return kind


def declaration_in(language: Language, statement: Node) -> Declaration:
    node = statement
    while (kind := kind_of(language, node)) == "wrapper" and node.named_child_count:
        node = node.named_children[-1]
    captures = captures_at(language, node)
    owner = captures["owner"][0] if "owner" in captures else None
    listed = captures["enumerators"][0].named_children[:_MOST_ENUMERATORS] if "enumerators" in captures else []
    enumerators = [name for each in listed if (name := each.child_by_field_name("name"))]
    return Declaration(kind, node, statement, _name(language, node, captures, "name"), owner, enumerators)


def declaration_of(language: Language, node: Node) -> Declaration | None:
    """Describes a function, type or table at any depth. None if it has no name, as with a callback."""
    kind, captures = kind_of(language, node), captures_at(language, node)
    if "specifier" in captures and node.child_by_field_name("body") is None:
        return None
    statement, name = node, name_of(language, node)
    if name is None or "anonymous" in captures:
        if (binder := _binder(language, node)) is None:
            return None
        statement, name = binder, name_of(language, binder) or name
        while is_a(language, statement.parent, "binder") and is_a(language, statement.parent, "value"):
            statement = statement.parent or statement  # `const app = module.exports = function () {...}`
    if "specifier" in captures and node.parent and node.parent.child_by_field_name("type") == node:
        statement = node.parent  # `typedef struct point {...} point;`
    while statement.parent is not None and is_a(language, statement.parent, "wrapper", "group"):
        statement = statement.parent
    return Declaration(kind, node, statement, name, captures["owner"][0] if "owner" in captures else None, [])


def name_of(language: Language, node: Node) -> Node | None:
    """The name that a declaration or assignment binds."""
    return _name(language, node, captures_at(language, node), "name.unlisted", "name")


def function_of(language: Language, statement: Node) -> Node | None:
    """The function that a statement is, or that it ends in, as `export const f = () => {}` does."""
    node = statement
    for _ in range(5):
        if (kind := kind_of(language, node)) == "function":
            return node
        if kind in CONTAINERS or not node.named_child_count:
            break
        node = node.named_child(node.named_child_count - 1) or node
    return None


def parameters_of(language: Language, node: Node) -> Node | None:
    """A function's parameter list, which may be at the end of a chain of declarators."""
    while (listed := node.child_by_field_name("parameters") or node.child_by_field_name("parameter")) is None:
        if not (declarators := captures_at(language, node).get("declarator")):
            return None
        node = min(declarators, key=lambda each: each.start_byte)
    return listed


def body_of(definition: Node) -> Node | None:
    """Its `body` field. In a grammar that has none, as Kotlin's, it is known by its place and its type's name."""
    if (body := definition.child_by_field_name("body")) is not None or not definition.child_count:
        return body
    body = definition.child(definition.child_count - 1)
    if body is None or not body.type.endswith(("_body", "block")):
        return None
    return body.children[0] if body.child_count == 1 and body.children[0].type == "block" else body


def header_end(definition: Node) -> Node | None:
    """The last node before the body, leaving out comments, which would swallow what is put after them."""
    last = definition.child(definition.child_count - 1) if definition.child_count else None
    body = body_of(definition) or (last if last and last.type == "end" else None)  # empty, in Lua and Ruby
    header = [node for node in definition.children if body and node.end_byte <= body.start_byte and not node.is_extra]
    return header[-1] if header else None


def _binder(language: Language, node: Node) -> Node | None:
    parent = node.parent
    if is_a(language, parent, "values"):
        parent = parent and parent.parent
    elif parent and is_a(language, parent, "arguments") and kind_of(language, node) != "table":
        # `const Row = memo(() => ...)` defines something; the same in a function seldom does.
        is_in_block = any(is_a(language, each, "block") for each in ancestors(parent))
        parent = None if is_in_block else parent.parent and parent.parent.parent
    return parent if is_a(language, parent, "binder") else None


def _name(language: Language, node: Node, captures: Captures, *accepted: str) -> Node | None:
    while True:
        name = next((captures[each][0] for each in accepted if each in captures), node.child_by_field_name("name"))
        if name is not None or "declarator" not in captures:
            return name
        node = min(captures["declarator"], key=lambda each: each.start_byte)
        captures = captures_at(language, node)

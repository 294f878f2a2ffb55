"""Which syntax nodes mean what to a refactor. The grammars seldom share a name for different things."""

import itertools
import re
from collections.abc import Iterator
from functools import cache

import tree_sitter
from tree_sitter import Node

from kogd_lsp.languages import Language

NAMESPACES = ("internal_module", "module", "mod_item", "namespace_definition")
TABLES = ("object", "table_constructor")  # values whose members are parted by commas
COMMENTS = ("comment", "line_comment", "block_comment")
DECORATORS = ("decorator", "attribute_item", "annotation", "marker_annotation", "attribute_declaration")
PACKAGES = ("package_clause", "package_declaration")
IDENTIFIERS = (
    *("identifier", "type_identifier", "field_identifier", "property_identifier"),
    *("private_property_identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"),
)
# Parents that belong to the definition inside them.
WRAPPERS = (
    *("decorated_definition", "export_statement", "template_declaration", "linkage_specification"),
    *("lexical_declaration", "variable_declaration", "expression_statement", "type_declaration", "var_declaration"),
)
SELF = ("self", "cls", "this", "Self")
_FUNCTIONS = ("generator_function", "compact_constructor_declaration")
_TYPES = (
    *("interface_declaration", "enum_declaration", "struct_item", "enum_item", "union_item", "type_spec"),
    *("struct_specifier", "union_specifier"),
)
_STRINGS = ("string", "template_string", "string_literal", "raw_string_literal")
# Parents that give a name to an anonymous value.
_BINDERS = (
    *("variable_declarator", "assignment_expression", "pair", "field_definition", "public_field_definition"),
    *("assignment_statement", "field", "var_spec", "type_definition", "export_statement"),
)
_ANONYMOUS = ("function_expression", "generator_function", "class")  # a name of their own is seen only inside
_NAME_FIELDS = ("name", "declarator", "left", "key", "property")
_REQUIRE = """(lexical_declaration (variable_declarator
    value: (call_expression function: (identifier) @_name (#eq? @_name "require"))))"""
_TYPE_ARGUMENTS = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")


def text_of(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode()


def captures(language: Language, tree: tree_sitter.Tree, node: Node, *kinds: str) -> dict[str, list[Node]]:
    """The nodes of each kind at or below a node, in the order of the text."""
    found = tree_sitter.QueryCursor(_query(language, tree.language, kinds)).captures(node)
    return {kind: sorted(found.get(kind, []), key=lambda each: (each.start_byte, -each.end_byte)) for kind in kinds}


def ancestors(node: Node) -> Iterator[Node]:
    while (parent := node.parent) is not None:
        yield (node := parent)


def naming(node: Node) -> tuple[Node, Node | None] | None:
    """The node that binds a definition to its name, and that name. None for an anonymous value, such as a callback."""
    own = node.child_by_field_name("type") if node.type == "impl_item" else name_in(node)
    if own is not None and node.type not in _ANONYMOUS:
        return node, own
    parent = node.parent
    if parent is not None and parent.type == "expression_list":
        parent = parent.parent
    elif parent is not None and parent.type == "arguments" and node.type not in TABLES:
        call = parent.parent  # `const Row = memo(() => ...)` defines something; the same in a function seldom does
        if call is not None and not any(each.type == "statement_block" for each in ancestors(call)):
            parent = call.parent
    if parent is None or parent.type not in _BINDERS:
        return None
    return parent, name_in(parent) or own


def name_in(node: Node) -> Node | None:
    """The name that a declaration or assignment binds."""
    name = _named_part(node)
    if name is None and node.type == "assignment_statement":
        name = _named_part(node.named_children[0])
    while name is not None and name.type.endswith("declarator"):
        name = _named_part(name) or next(iter(name.named_children), None)
    return name


def _named_part(node: Node) -> Node | None:
    return next(filter(None, map(node.child_by_field_name, _NAME_FIELDS)), None)


def name_parts(name: str) -> tuple[str, ...]:
    """`Stack<T>::push`, `M:push` and `Stack.prototype.push` all come apart in the same way."""
    qualifier, *operator = re.split(r"\b(operator\b.*)", name, maxsplit=1, flags=re.DOTALL)
    while (shorter := _TYPE_ARGUMENTS.sub("", qualifier)) != qualifier:
        qualifier = shorter
    parts = [part.split()[-1].strip("*&\"'") for part in re.split(r"::|[.:]", qualifier) if part.strip()]
    if operator:
        parts.append(re.sub(r"(?<=[^r])\(.*", "", "".join(operator[0].split())))
    return tuple(part for part in parts if part != "prototype") or (name,)


def tokens(text: str) -> tuple[str, ...]:
    """For comparing code whatever its layout."""
    return tuple(re.findall(r"\w+|\S", text))


@cache
def _query(language: Language, grammar: tree_sitter.Language, kinds: tuple[str, ...]) -> tree_sitter.Query:
    has_require = grammar.id_for_node_kind("lexical_declaration", True)
    types = {
        "function": (*language.functions, *_FUNCTIONS),
        "container": (*language.containers, *_TYPES, *TABLES),
        "import": (*language.imports, *([_REQUIRE] if has_require else [])),
        "comment": COMMENTS,
        "decorator": DECORATORS,
        "string": _STRINGS,
        "identifier": IDENTIFIERS,
        "error": ("(ERROR)", "(MISSING)"),
    }
    patterns = itertools.chain.from_iterable(
        (
            f"{name if name.startswith('(') else f'({name})'} @{kind}"
            for name in dict.fromkeys(types[kind])
            if name.startswith("(") or grammar.id_for_node_kind(name, True)
        )
        for kind in kinds
    )
    return tree_sitter.Query(grammar, "\n".join(patterns))

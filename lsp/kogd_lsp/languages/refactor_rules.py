"""What a refactor needs to know about a language: its `RefactorRules`, and these captures in its `refactor.scm`.

@field           a member that `locals.scm` does not bind, such as an embedded struct
@field.assigned  a member that is created by assignment, as in `self.size = 0`
@field.unnamed   a member with no name, such as a `friend` line or a static block; `@field.positional` in a tuple
@signature       a part of a header that tells two definitions of one name apart
@signature.role  such a part that names a role, as `get` and `set` do
@overload        a signature with no body, several of which may precede a function
@branch          a condition or block, in each of which one name may be defined again
@effect          what a statement calls, assigns to or raises
@macro           a name that is spelt like a macro
@directive       a comment that a compiler or a tool obeys; `@directive.file` if it applies to the whole file
@block           a body made of statements; `@statements` is a list of them directly inside it
@callback        a function with no name that is passed to a call, or called at once
@empty           a function whose empty body has no node
@ellipsis        `...` as an expression
@decorated       a definition together with its decorators
@typedef         a statement that may declare several names for one type
@shebang         a `#!` line that the grammar does not count as a comment
@recent          syntax that our own Python may be too old for, and that is deleted before `compiler_error` is asked
@recent.string   a string that is replaced likewise, but only in a file that has such an error already
@misread         what the grammar makes of a table's member that stands alone
@module          a body that can hold imports of its own; `@module.isolated` if it inherits none from outside
@conditional     a preprocessor branch, which can hold imports too
@top_level       a statement that parses inside a class, but that an answer means to stand outside it
@try             a statement whose imports count as those of the block that holds it
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kogd_lsp.languages.import_rules import NEVER

ImportOrder = tuple[int, bool, str]  # a sort key: the import's group, its form, and its module


@dataclass(frozen=True)
class HiddenText:
    """The spans of a text that are blanked out for the grammar."""

    macros: list[tuple[int, int]] = field(default_factory=list)  # in order, each with its arguments
    rest: list[tuple[int, int]] = field(default_factory=list)
    conditions: list[tuple[int, int]] = field(default_factory=list)  # from `#if` to `#endif`, where `rest` holds those

    @property
    def spans(self) -> list[tuple[int, int]]:
        return [*self.macros, *self.rest]


class GrammarGap(NamedTuple):
    """Valid code that the grammar does not know. It is shown `filler` for each byte of the pattern's last group."""

    pattern: re.Pattern[bytes]
    filler: bytes = b" "

    def bridged(self, text: bytes) -> bytes:
        def filled(match: re.Match[bytes]) -> bytes:
            start, end = match.span(self.pattern.groups)
            return text[match.start() : start] + self.filler * (end - start) + text[end : match.end()]

        return self.pattern.sub(filled, text)


@dataclass(frozen=True, eq=False)
class RefactorRules:
    # Parsing.
    compiler_error: Callable[[str], str | None] | None = None  # a stricter check than tree-sitter's, which it overrules
    decode: Callable[[bytes], str] | None = None  # for a language whose files can declare their own encoding
    hiding_macros: re.Pattern[bytes] | None = None  # macros that derail the grammar, and are blanked out before parsing
    find_hidden_text: Callable[[bytes], HiddenText] | None = None  # the same, where a pattern cannot tell
    gaps: tuple[GrammarGap, ...] = ()
    # The `#if`, `#else` and `#endif` lines of a grammar that may not pair them. Group 1 is the keyword.
    condition_line: re.Pattern[str] = NEVER
    has_false_errors: bool = False  # the grammar reports errors in valid code, so those are no reason to refuse
    has_indented_blocks: bool = False  # its grammar goes by indentation
    class_frame: str = "class {name} {{\n{members}\n}};"  # wraps a method that does not parse alone
    # Matches the node types that bind a name. The default covers the naming customs of most grammars.
    declaration_types: re.Pattern[str] = re.compile(r"assignment|declaration$|_item$|^type_|_definition$|_signature$")
    # Keywords, matched at the start of a statement. The defaults serve many languages at once.
    visibility: re.Pattern[str] = re.compile(r"(?:export(?: default)?|pub(?:\([^)]*\))?|local) ")
    file_header: re.Pattern[str] = re.compile(r"""#!|#\s*pragma\b|#\s*define \w+\s*$|package\b|[a-zA-Z]{0,2}["']""")
    stub_statement: re.Pattern[str] = re.compile(
        r"""(?isx) (?: pass | \.\.\. | (?:todo|unimplemented)!.* | raise\ NotImplemented.*
        | (?:throw|panic|error|assert)\b.*
          (?:todo|not\ ?(?:yet\ )?implemented|unimplemented|unsupportedoperation).* );?"""
    )
    # A loose statement in an answer that is only an example or boilerplate, and can be left out.
    droppable_statement: re.Pattern[str] = re.compile(
        r"""if\s+__name__|assert\b|print\w*\b|console\.|module\.exports\b|export\b|return M\b|;|\.\.\.$|pass$|["']{3}"""
    )
    # A loose statement of this form is an example too, if it names the rewritten code.
    usage_statement: re.Pattern[str] = re.compile(r"(?:await\s+)?[\w.:!]+\s*\(|(?:for|while|with|try|if)\b")
    # Names.
    builtins: frozenset[str] = frozenset()
    constructors: tuple[str, ...] = ()  # their names, where those differ from the name of the class
    # Placing new definitions.
    has_free_functions: bool = True  # False if every function is a member of a class
    evaluates_constants: bool = False  # a constant must follow the definitions of the names that it uses
    top_level_blank_lines: int = 1  # between definitions
    # Placing new imports.
    statement_order: Callable[[str], ImportOrder] | None = None  # without one, a new import goes last
    item_order: Callable[[str], ImportOrder] | None = None  # if set, a new import joins the file's existing list
    default_import: re.Pattern[str] = NEVER  # the part of a statement that imports a name outside its list
    import_list: re.Pattern[str] = NEVER  # the list in such a statement
    # Removing the imports that a change leaves unused.
    forbids_unused_imports: bool = False  # the compiler does, so a mention in a comment must not keep one
    imports_extensions: bool = False  # `text.name` may be the use of an imported `name`
    has_relative_imports: bool = False  # an import's path may begin with a name that another has bound
    exports_imports: bool = False  # another file can take from a module what that has imported
    reexporting_file: re.Pattern[str] = NEVER  # matches the path of a file whose imports are there for others


CONDITION_LINE = re.compile(r"^[ \t]*#[ \t]*(if|elif|elseif|else|endif)(?:n?def)?\b", re.MULTILINE)

# For a language with no definitions to rewrite. Its selected lines are checked as those of unparsed text are.
SELECTIONS_ONLY = RefactorRules()

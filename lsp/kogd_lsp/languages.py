"""What kogd knows of each language, as data. How its files find each other is in `workspace.imports`."""

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

_NEVER = re.compile(r"(?!)")
_ALWAYS = re.compile("")
_BRACKETS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Quote:
    """A string or comment: text in which brackets and indentation mean nothing."""

    opener: str  # a pattern; what its group `tag` matches replaces `{tag}` in the closer
    closer: str
    multiline: bool = False
    escapes: bool = True
    comment: bool = False
    nests: bool = False
    interpolation: str = ""  # opens code that runs to the matching brace


@dataclass(frozen=True, eq=False)
class Language:
    name: str
    identifiers: tuple[str, ...] = ()  # as editors send them
    extensions: tuple[str, ...] = ()
    prose: bool = False  # a Markdown fence is content here

    # For tree-sitter: where the grammar lives, and its node types.
    grammar: str = ""
    imports: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    containers: tuple[str, ...] = ()  # they hold definitions, so a suggestion offers one member, not the body
    elided_body: str = "{ ... }"

    # For the scanner.
    line_comment: str = ""
    quotes: tuple[Quote, ...] = ()
    opaque: str = ""  # a token that may hold brackets and quotes
    brackets: dict[str, str] = field(default_factory=_BRACKETS.copy)
    multiline_brackets: bool = True
    opens_block: re.Pattern[str] = _NEVER  # a line after which deeper lines are a block

    # For the stop rule. The first three are searched in a statement's code, the others matched at a line's start.
    finished: re.Pattern[str] = _ALWAYS  # it may end here
    final: re.Pattern[str] = _NEVER  # it must end here, so there is no need to wait for the next line,
    branching: re.Pattern[str] = re.compile(r"^(?:if|else|try|do)\b")  # unless it can take another branch
    continuation: re.Pattern[str] = re.compile(r"(?:else|catch|finally|where)\b|[{.?]")
    outdented: re.Pattern[str] = re.compile(r"(?:case|default)\b")  # may stand left of its block
    placeholder: re.Pattern[str] = _NEVER  # a body that holds only this counts as empty


_BLOCK_COMMENT = Quote(r"/\*", "*/", multiline=True, escapes=False, comment=True)
_DOUBLE = Quote('"', '"')
_SINGLE = Quote("'", "'")
_TRIPLE = Quote('"""', '"""', multiline=True)
_CHARACTER = Quote(r"(?<![0-9A-Fa-f])'|'(?=\\|.')", "'")  # not the separator in 1'000
_TERMINATED = re.compile(r"[;},]$|^#(?!\[).*[^\\]$")
_CLOSED = re.compile(r"[;}]$")

PLAIN = Language(
    name="text",
    quotes=(_DOUBLE,),
    multiline_brackets=False,
    opens_block=_ALWAYS,
    continuation=re.compile(r"(?:else|elsif|elif|end|fi|done|esac)\b|[{}\])]|</"),
    outdented=_NEVER,
)

PROSE = replace(
    PLAIN,
    name="prose",
    identifiers=("markdown", "mdx", "quarto", "rmd", "restructuredtext", "rst", "asciidoc", "git-commit", "gitcommit"),
    extensions=(".md", ".markdown", ".mdx", ".qmd", ".rmd", ".rst", ".adoc", ".txt"),
    prose=True,
    quotes=(Quote(r"^\s*```", "```", multiline=True, escapes=False), _DOUBLE),
)

PYTHON = Language(
    name="python",
    identifiers=("python",),
    extensions=(".py", ".pyi", ".pyw"),
    grammar="tree_sitter_python:language",
    imports=("import_statement", "import_from_statement", "future_import_statement"),
    functions=("function_definition",),
    containers=("class_definition",),
    elided_body="...",
    line_comment="#",
    quotes=(_TRIPLE, Quote("'''", "'''", multiline=True), _DOUBLE, _SINGLE),
    opens_block=re.compile(r":$"),
    finished=re.compile(r"^(?!@).*[^:\\]$"),
    final=_ALWAYS,
    continuation=re.compile(r"(?:else|elif|except|finally)\b"),
    outdented=_NEVER,
    placeholder=re.compile(r"pass\b|\.\.\.|raise NotImplementedError\b"),
)

JAVASCRIPT = Language(
    name="javascript",
    identifiers=("javascript", "javascriptreact"),
    extensions=(".js", ".jsx", ".mjs", ".cjs"),
    grammar="tree_sitter_javascript:language",
    imports=("import_statement",),
    functions=(
        "function_declaration",
        "generator_function_declaration",
        "function_expression",
        "arrow_function",
        "method_definition",
    ),
    containers=("class_declaration", "class"),
    line_comment="(?<![:\\\\])//",  # not the slashes of an address in JSX text
    quotes=(
        _BLOCK_COMMENT,
        _DOUBLE,
        Quote(r"(?<!\w)'", "'"),  # not an apostrophe in JSX text
        Quote("`", "`", multiline=True, interpolation="${"),
    ),
    # A slash starts a regular expression only where an operand is due.
    opaque=r"(?:^|(?<=[(,=:\[!&|?;])|(?<==>)|(?<=\breturn))\s{0,80}"
    r"/(?![/*>])(?:\\.|\[(?:\\.|[^\]\\]){0,200}+\]|[^/\\\[]){1,400}+/",
    finished=re.compile(r"^(?!@[\w.]+(?:\(\))?$).*(?:[^-+*/=&|?:.]|\+\+|--)$"),
    final=_CLOSED,
)

TYPESCRIPT = replace(
    JAVASCRIPT,
    name="typescript",
    identifiers=("typescript",),
    extensions=(".ts", ".mts", ".cts"),
    grammar="tree_sitter_typescript:language_typescript",
    containers=(*JAVASCRIPT.containers, "abstract_class_declaration", "internal_module", "module"),
)

TSX = replace(
    TYPESCRIPT,
    name="tsx",
    identifiers=("typescriptreact", "tsx"),
    extensions=(".tsx",),
    grammar="tree_sitter_typescript:language_tsx",
)

GO = Language(
    name="go",
    identifiers=("go",),
    extensions=(".go",),
    grammar="tree_sitter_go:language",
    imports=("package_clause", "import_declaration"),
    functions=("function_declaration", "method_declaration", "func_literal"),
    line_comment="//",
    quotes=(_BLOCK_COMMENT, _DOUBLE, _SINGLE, Quote("`", "`", multiline=True, escapes=False)),
    finished=re.compile(r"(?:[^-+*/=&|:.]|\+\+|--)$"),
    final=re.compile(r"[^,]$"),
    branching=_NEVER,
    continuation=_NEVER,
    outdented=re.compile(r"(?:case|default)\b|\w+:\s*(?:$|//)"),
)

RUST = Language(
    name="rust",
    identifiers=("rust",),
    extensions=(".rs",),
    grammar="tree_sitter_rust:language",
    imports=("use_declaration", "extern_crate_declaration"),
    functions=("function_item",),
    containers=("impl_item", "trait_item", "mod_item"),
    line_comment="//",
    quotes=(
        replace(_BLOCK_COMMENT, nests=True),
        Quote(r'\b[bc]?r(?P<tag>#*)"', '"{tag}', multiline=True, escapes=False),
        Quote('"', '"', multiline=True),
        Quote(r"'(?=\\|.?'|$)", "'"),  # not a lifetime
    ),
    placeholder=re.compile(r"(?:todo|unimplemented)!\(\)"),
    finished=_TERMINATED,
    final=_CLOSED,
)

C = Language(
    name="c",
    identifiers=("c",),
    extensions=(".c",),
    grammar="tree_sitter_c:language",
    imports=("preproc_include",),
    functions=("function_definition",),
    line_comment="//",
    quotes=(_BLOCK_COMMENT, _DOUBLE, _CHARACTER),
    finished=_TERMINATED,
    final=_CLOSED,
    outdented=re.compile(r"#|case\b|\w+\s*:(?!:)"),
)

CPP = replace(
    C,
    name="cpp",
    identifiers=("cpp", "cuda", "cuda-cpp"),
    extensions=(".cpp", ".cc", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".cu", ".cuh"),
    grammar="tree_sitter_cpp:language",
    imports=("preproc_include", "using_declaration"),
    containers=("class_specifier", "struct_specifier", "namespace_definition", "linkage_specification"),
    quotes=(Quote(r'R"(?P<tag>[^\s()\\"]{0,16})\(', '){tag}"', multiline=True, escapes=False), *C.quotes),
)

JAVA = Language(
    name="java",
    identifiers=("java",),
    extensions=(".java",),
    grammar="tree_sitter_java:language",
    imports=("package_declaration", "import_declaration"),
    functions=("method_declaration", "constructor_declaration"),
    containers=("class_declaration", "interface_declaration", "record_declaration", "enum_declaration"),
    line_comment="//",
    quotes=(_BLOCK_COMMENT, _TRIPLE, _DOUBLE, _SINGLE),
    finished=_TERMINATED,
    final=_CLOSED,
)

LUA = Language(
    name="lua",
    identifiers=("lua",),
    extensions=(".lua",),
    grammar="tree_sitter_lua:language",
    imports=(
        '(variable_declaration (_ (expression_list (function_call name: (identifier) @name (#eq? @name "require")))))',
    ),
    functions=("function_declaration", "function_definition"),
    elided_body="... end",
    line_comment="--",
    quotes=(
        Quote(r"--\[(?P<tag>=*)\[", "]{tag}]", multiline=True, escapes=False, comment=True),
        Quote(r"\[(?P<tag>=*)\[", "]{tag}]", multiline=True, escapes=False),
        _DOUBLE,
        _SINGLE,
    ),
    brackets={**_BRACKETS, "function": "end", "if": "end", "do": "end", "repeat": "until"},
    finished=re.compile(r"(?<![-+*/=.])(?<!\band)(?<!\bor)$"),
    final=re.compile(r"end$"),
    branching=_NEVER,
    continuation=re.compile(r"(?:and|or|do|then)\b|[.:]"),
    outdented=re.compile(r"(?:else|elseif)\b|::"),
)

LANGUAGES = (PYTHON, JAVASCRIPT, TYPESCRIPT, TSX, GO, RUST, C, CPP, JAVA, LUA)


def language_for(path: str, identifier: str = "") -> Language:
    """The editor's word comes first: an unsaved buffer has no extension, and a user may have overridden it."""
    extension = PurePosixPath(path).suffix.lower()
    named = (language for language in (*LANGUAGES, PROSE) if identifier in language.identifiers)
    by_extension = (language for language in (*LANGUAGES, PROSE) if extension in language.extensions)
    return next(named, None) or next(by_extension, PLAIN)

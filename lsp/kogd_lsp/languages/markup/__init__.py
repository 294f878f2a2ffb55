"""HTML, Vue and Svelte. Their scripts are parsed as TypeScript, and their markup goes by indentation."""

import re
from dataclasses import replace

from kogd_lsp.languages.language import PLAIN, Quote
from kogd_lsp.languages.refactor_rules import SELECTIONS_ONLY
from kogd_lsp.languages.typescript import TYPESCRIPT

# From the start or a script's end, up to the next script. A text that starts as code is an excerpt of a script.
_OUTSIDE_SCRIPTS = re.compile(
    rb"(?:\A\s*+(?=<|\{[#@])|</script>)(?:<!--.*?(?:-->|\Z)|.)*?"
    rb"""(?:<script\b(?:"[^"]{0,1000}+"|'[^']{0,1000}+'|[^<>"']{1,200}+){0,40}+>|\Z)""",
    re.DOTALL,
)
_COMPONENT_INTERFACE = re.compile(
    r"export (?:default|let)\b|(?:export )?(?:interface|type) \w*(?:Props|Emits|Events|Slots)\b"
    r"|(?:(?:const|let) (?:\{[^}]*+\})?[^=]*+= *)?(?:withDefaults|define(?:Props|Emits|Model|Slots|Expose)|\$props)\b"
)
_COMMENT = Quote("<!--", "-->", multiline=True, escapes=False, comment=True)

VUE = replace(
    TYPESCRIPT,
    name="vue",
    identifiers=("vue",),
    extensions=(".vue",),
    aliases=(),
    folder="markup",
    unparsed=_OUTSIDE_SCRIPTS,
    component_interface=_COMPONENT_INTERFACE,
    quotes=(_COMMENT, *TYPESCRIPT.quotes),
    opens_block=re.compile(r"^(?:<[A-Za-z]|>$|\{\}$)"),  # a tag, its end, or one such as Svelte's `{#if open}`
    continuation=re.compile(rf"{TYPESCRIPT.continuation.pattern}|</|/?>"),
)

SVELTE = replace(VUE, name="svelte", identifiers=("svelte",), extensions=(".svelte",))

HTML = replace(
    PLAIN,
    name="html",
    identifiers=("html",),
    extensions=(".html", ".htm"),
    aliases=("htm",),
    folder="markup",
    grammar=TYPESCRIPT.grammar,
    unparsed=_OUTSIDE_SCRIPTS,
    import_rules=TYPESCRIPT.import_rules,
    refactor_rules=SELECTIONS_ONLY,  # each script of a page has imports of its own, or can have none
    quotes=(_COMMENT, *PLAIN.quotes),
)

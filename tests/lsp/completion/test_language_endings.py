"""In each language, a suggestion is one whole statement, whatever its strings, keywords and clauses hold."""

import pytest

from kogd_lsp.completion.stopping.rule import StopRule
from kogd_lsp.languages import language_for

# The file's name, the line above the cursor, and the statement. The model goes on with another statement.
STATEMENTS = [
    ("a.cs", "G();", 'try\n{\n    F(@"C:\\", """\n}\n""");\n}\ncatch (E)\n{\n}'),
    ("a.cs", "G();", "[Pure]\nint F()\n    => 1;"),
    ("a.rb", "g", "def f(a)\n  return if a.end\n  x = if a then :end else 1 end\nrescue E\n  g(class: 1)\nend"),
    ("a.rb", "g", "while a do\n  b = <<~TEXT\nend\n  TEXT\nend"),
    ("a.rb", "g", "def f(a) = a"),
    ("a.rb", "g", 'a.each do |b|\n  c "#{b["end"]}", /if/\nend'),
    ("a.php", "g();", "if ($a) {\n    f(<<<SQL\n}\nSQL); # }\n}\nelseif ($b) {\n}"),
    ("a.php", "g();", "#[Pure]\nfunction f()\n{\n}"),
    ("a.kt", "g()", '@Test\nfun f() =\n    a("${b("}")}")\n        ?.c()'),
    ("a.kt", "g()", "var a: Int?"),
    ("a.swift", "g()", 'switch a {\ncase .b:\n    c(#"}"#)\ndefault:\n    break\n}'),
    ("a.scala", "g()", "def f =\n  val a = 'b\n  a"),
    ("a.scala", "g()", "for {\n  a <- b\n}\nyield a"),
    ("a.sh", "g", 'for a in $#\ndo\n  echo done\n  case $a in\n  b) c "${a#x}" ;;\n  esac\ndone'),
    ("a.sh", "g", "f() {\n  cat <<EOF\n}\nEOF\n}"),
    ("a.sql", "SELECT 0;", "SELECT a -- ;\nFROM b\nWHERE c = ';';"),
    ("a.sql", "SELECT 0;", "CREATE TRIGGER a AFTER INSERT ON b\nBEGIN\nDELETE FROM c;\nEND;"),
    ("a.sql", "SELECT 0;", "BEGIN;"),
    ("a.css", "g {}", 'a::after {\n  content: "}";\n}'),
    ("a.html", "<hr>", "<ul>\n  <!--\n</ul>\n  -->\n  <li>It's</li>\n</ul>"),
    ("a.vue", "<hr>", '<p\n  a="b"\n>\n  {{ c }}\n</p>'),
    ("a.vue", "<script>\ng();", "function f() {\n  return `\n}`;\n}"),
    ("a.svelte", "<hr>", "{#if a}\n  <p>b</p>\n{:else}\n  <p>c</p>\n{/if}"),
]


@pytest.mark.parametrize(("name", "above", "statement"), STATEMENTS)
def test_a_suggestion_ends_with_its_statement(name, above, statement):
    rule = StopRule(language_for(name), (f"{above}\n",), "", "\n")
    suggestion = rule.feed(f"{statement}\nnext(1);\nlast(2);\n") or rule.finish(cut_off=True)
    assert suggestion.text == statement

"""Each language's `locals.scm` leads a reference to the binding that the language itself would choose."""

import re

import pytest

from kogd_lsp.languages import LANGUAGES, language_for
from kogd_lsp.languages import parsing as syntax
from kogd_lsp.languages.scopes import ScopeTree

# `x¹` is a binding, `x₁` a reference to it, `x₀` one to nothing in the text, and `x°` no plain reference.
SAMPLES = {
    "a.py": "from m import y as x¹\n"
    "def f(x²=x₁):\n    return x₂.x°, g(x°=1), [x₃ for x³ in a], lambda: x₂\n"
    "class A:\n    x⁴ = 1\n    b = x₄\n    def g(self):\n        return x₁\n"
    "def h():\n    with a as (b, x⁵):\n        return x₅\n",
    "a.js": "x₀;\nfunction f({ a: [x¹] }) { return { x₁ }; }\n"
    "function g() { { var x² = 1; } { let x³; x₃; } return x₂.x°; }\n"
    "class A { x⁴() { return x₀; } }\ntry {} catch (x⁵) { x₅; }\n",
    "a.ts": "type x¹ = 1;\nfunction f<x²>(a: x₂) {}\nfunction g(a: x₁) {}\nconst h = (x³?: 1) => x₃;\n",
    "a.tsx": "import x¹ from 'm';\nconst F = ({ x² }: P) => <p a={x₂} />;\nconst G = () => <p>{x₁}</p>;\n",
    "a.go": 'package a\n\nimport "m/x¹"\n\n'
    "func f() {\n\tx² := x₁.A\n\tfor _, x³ := range x₂ {\n\t\tg(S{x°: x₃})\n\t}\n}\n",
    "a.rs": "fn x¹() {}\nfn f() {\n    let (x², _) = x₁();\n    match x₂ { Some(x³) => x₃.x°, _ => m::x°(x₂) }\n}\n",
    "a.c": "int *x¹[2];\nint g(int x²);\nint f(void) { a->x° = x₁; { int x³; return x₃; } }\n",
    "a.cpp": "int x¹;\nstruct S { int f() { return x₂; } int x²; };\nint g() { for (auto& x³ : x₁) h(x₃); }\n",
    "A.java": "class A { int x¹; int f() { g(x₁); int x² = 1; return x₂ + this.x°; } Object g = x³ -> x₃; }\n",
    "a.lua": "local x¹ = x₀\nlocal function f(x²) return { x° = x₂.x° } end\nfor x³ = 1, x₁ do g(x₃) end\n",
    "A.cs": "class A { int x¹; int F() => G(x°: x₁, this.x°, x² => x₂); void H() { foreach (var x³ in a) G(x₃); } }\n",
    "a.rb": "x₀\nclass A\n  def x¹ = 1\n  def f = [x₁, a.x°, a.map { |x²| x₂ }]\n  def g(x³: 1) = x₃\nend\n",
    "a.php": "<?php\nfunction x¹() {}\nclass A { function x²() { $x° = x₁(x°: $this->x°); } }\n",
    "a.kt": "import m.x¹\nfun f() = g(x° = x₁.x°) { x² -> x₂ }\nclass A(val x³: Int) {\n  fun g() = x₃\n}\n",
    "a.swift": "let x¹ = 1\nfunc f(x° a: Int) { g(x°: x₁.x°, .x°); for x² in a { g(x₂) } }\nfunc h(x³: Int) { x₃ }\n",
    "a.scala": "import m.x¹\ndef f = g(x° = x₁.x°) match { case Some(x²) => x₂ }\nclass A(x³: Int) { def g = x₃ }\n",
    "a.sh": "x¹=1\nf() { echo $x₁; }\ng() { local x²; echo ${x₂}; }\n",
    "a.vue": "<p>x°</p>\n<script>\nconst x¹ = 1;\nconst f = (a = x₁) => (x²) => x₂;\n</script>\n",
    "a.svelte": "<script>\nlet x¹;\ng(x₁);\n</script>\n<p>x°</p>\n",
}
BINDS, MEANS = "⁰¹²³⁴⁵", "₀₁₂₃₄₅"


def test_every_language_with_refactors_has_a_sample():
    assert {language_for(name) for name in SAMPLES} == {each for each in LANGUAGES if each.can_refactor_definitions}


@pytest.mark.parametrize("name", SAMPLES)
def test_references_resolve(name):
    parts = re.split(f"([{BINDS}{MEANS}°])", SAMPLES[name])
    text, language = "".join(parts[::2]).encode(), language_for(name)
    marks = {len("".join(parts[:rank:2])): parts[rank] for rank in range(1, len(parts), 2)}
    scopes = ScopeTree(language, syntax.parse(language, text, 60).root_node, text)
    found = {}
    for reference in scopes.references(0, len(text)):
        if reference.name == "x" and reference.owner is None:
            binding = scopes.resolve(reference)
            found[reference.node.end_byte] = MEANS[BINDS.index(marks[binding.node.end_byte]) if binding else 0]
    assert found == {offset: mark for offset, mark in marks.items() if mark in MEANS}

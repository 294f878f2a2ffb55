"""Finding a definition, and putting its rewrite, imports and helpers in place, in every parsed language."""

import pytest

from kogd_lsp.languages import LANGUAGES, language_for
from kogd_lsp.refactor.source import Source
from tests.lsp.refactor.harness import fenced, rewrite

# Every definition returns its own number.
SAMPLES = {
    "a.py": (
        "@cache\nasync def top():\n    def inner():\n        return 1\n    return 2\n\n"
        "class Box:\n    # Above.\n    @property\n    def size(self):\n        return 3\n"
        "    class Lid:\n        def größe(self): return 4\n",
        {"top.inner": 1, "top": 2, "Box.size": 3, "größe": 4},
    ),
    "a.js": (
        "export default function () { return 1; }\nexport const arrow = async (a) => 2;\n"
        "class Box {\n  constructor() { return 3; }\n  field = () => 4;\n  static #hidden() { return 5; }\n}\n"
        "const table = {\n  short() { return 6; },\n  long: function () { return 7; },\n};\n"
        "Box.prototype.late = function () { return 8; };\nconst Row = memo(() => 9);\n",
        {"default": 1, "arrow": 2, "Box.constructor": 3, "Box.field": 4, "#hidden": 5, "table.short": 6}
        | {"table.long": 7, "Box.late": 8, "Row": 9},
    ),
    "a.ts": (
        "function pick(a: string): number;\nfunction pick(a: any) { return 1; }\n"
        "export abstract class Box<T> {\n  @log()\n  private size(): number { return 2; }\n}\n"
        "namespace Outer.Inner {\n  export function deep() { return 3; }\n}\n",
        {"pick": 1, "Box.size": 2, "Outer.Inner.deep": 3},
    ),
    "a.tsx": ("export const Row = ({ a }: Props) => <p>{1}</p>;\n", {"Row": 1}),
    "a.go": (
        "package a\n\n// Size is it.\nfunc (b *Box[T]) Size() int {\n\treturn 1\n}\n\n"
        "func (l Lid) Size() int { return 2 }\n\nfunc Size() int { return 3 }\n\ntype Row struct{ a [4]int }\n",
        {"Box.Size": 1, "Lid.Size": 2, "Size": 3, "Row": 4},
    ),
    "a.rs": (
        "impl<T> fmt::Debug for Box<T> {\n    /// Doc.\n    #[inline]\n    fn size(&self) -> u8 { 1 }\n}\n"
        "mod inner {\n    pub(crate) fn size() -> u8 { 2 }\n}\ntrait Lid {\n    fn shut() -> u8 { 3 }\n}\n",
        {"Box::size": 1, "inner.size": 2, "Lid.shut": 3},
    ),
    "a.c": (
        "static int *\nfirst(struct box *b)\n{\n\treturn 1;\n}\nint (*second(void))(int) { return 2; }\n"
        "typedef struct { int a[3]; } row;\nstruct box { int a[4]; };\ntypedef struct lid { int a[5]; } lid;\n",
        {"first": 1, "second": 2, "row": 3, "box": 4, "lid": 5},
    ),
    "a.cpp": (
        "namespace geo {\ntemplate <class T>\nT* Box<T>::size() const { return 1; }\n"
        "struct Lid {\n  Lid() : a(2) {}\n  ~Lid() { f(3); }\n  bool operator==(Lid o) { return 4; }\n"
        "  int& at() { return b[5]; }\n  int operator()(int) { return 6; }\n};\n}\n",
        {"Box::size": 1, "geo::Lid::Lid": 2, "~Lid": 3, "Lid.operator==": 4, "Lid.at": 5, "operator()": 6},
    ),
    "A.java": (
        "class Box {\n    Box() { a = 1; }\n    /** Doc. */\n    @Override public int size() { return 2; }\n"
        "    enum Lid { ON; int shut() { return 3; } }\n}\n",
        {"Box.Box": 1, "Box.size": 2, "Box.Lid.shut": 3},
    ),
    "a.lua": (
        "local M = {}\n--- Doc.\nfunction M.size() return 1 end\nfunction M:push()\n  return 2\nend\n"
        "local function own() return 3 end\nM.late = function() return 4 end\n"
        "local t = { f = function() return 5 end }\n",
        {"M.size": 1, "M:push": 2, "own": 3, "M.late": 4, "t.f": 5},
    ),
    "A.cs": (
        "namespace Geo;\nclass Box {\n    Box() { a = 1; }\n    /// Doc.\n    [Pure]\n    public int Size() => 2;\n"
        "#if A\n    int Old() { return 3; }\n#else\n    int New() { return 4; }\n#endif\n    enum Lid { On = 5 }\n}\n",
        {"Box.Box": 1, "Box.Size": 2, "Old": 3, "New": 4, "Box.Lid": 5},
    ),
    "a.rb": (
        "module Geo\n  class Box\n    # Doc.\n    def empty?\n      1\n    end\n    def self.make = 2\n"
        "    private def size=(a)\n      3\n    end\n    class << self\n      def all() 4 end\n    end\n  end\nend\n",
        {"Geo::Box.empty?": 1, "Box.make": 2, "size=": 3, "Box.all": 4},
    ),
    "a.php": (
        "<?php\nnamespace Geo;\nfunction top() { return 1; }\nclass Box {\n    #[Pure]\n"
        "    public static function size() { return 2; }\n    function old() { return 3; }\n}\n",
        {"top": 1, "Box::size": 2, "Box.old": 3},
    ),
    "a.kt": (
        "fun String.top() = 1\nclass Box {\n    constructor() { g(2) }\n    @Pure\n    fun size(): Int { return 3 }\n"
        "    companion object {\n        fun make() = 4\n    }\n}\n",
        {"top": 1, "Box.constructor": 2, "Box.size": 3, "make": 4},
    ),
    "a.swift": (
        "struct Box {\n    init() { a = 1 }\n    @inlinable\n    func size() -> Int { 2 }\n}\n"
        "extension Box {\n    static func make() -> Int { 3 }\n}\n",
        {"Box.init": 1, "Box.size": 2, "Box.make": 3},
    ),
    "a.scala": (
        "class Box {\n  def size: Int =\n    1\n\n  /** Doc. */\n  def shut() = { 2 }\n}\n"
        "object Lid:\n  def make = 3\n",
        {"Box.size": 1, "Box.shut": 2, "Lid.make": 3},
    ),
    "a.sh": ("#!/bin/sh\nfirst() { return 1; }\nfunction log-it {\n  return 2\n}\n", {"first": 1, "log-it": 2}),
    "a.vue": (
        "<template>\n  <!-- <script> -->\n  <p>It's {{ a }}</p>\n</template>\n<script>\nexport default {\n"
        '  methods: {\n    size() { return 1; },\n  },\n};\n</script>\n<script setup generic="T extends A<B>">\n'
        "const top = () => 2;\n</script>\n",
        {"size": 1, "top": 2},
    ),
    "a.svelte": ("<script>\n  function top() { return 1; }\n</script>\n{#if a}é{/if}\n", {"top": 1}),
}


def test_every_language_with_refactors_has_a_sample():
    assert {language_for(name) for name in SAMPLES} == {each for each in LANGUAGES if each.can_refactor_definitions}


@pytest.mark.parametrize("name", SAMPLES)
def test_definitions_by_name(refactor, project, model, name):
    text, numbers = SAMPLES[name]
    for definition, number in numbers.items():
        (project / name).write_text(text)
        model.replaces(str(number), "77")
        result = refactor(f"{name}::{definition}", "use 77", "--write")
        assert result.status == 0 and f"kogd: wrote {name}" in result.said, definition
        assert (project / name).read_text() == text.replace(str(number), "77")


@pytest.mark.parametrize("name", SAMPLES)
def test_an_answer_that_changes_nothing_gives_no_diff(refactor, project, model, name):
    (project / name).write_text(SAMPLES[name][0])
    model.says = fenced
    result = refactor(name, "keep it")
    assert (result.status, result.diff) == (0, b"") and "the model changed nothing" in result.said.splitlines()[-1]
    assert len(model.chats) == len(Source(language_for(name), SAMPLES[name][0].encode()).units())


# The file with the cursor in it, the answer, and the file afterwards.
ADDITIONS = {
    "sorted among Python's imports": (
        "a.py",
        '"""Doc."""\nimport os\nfrom typing import List\n\nimport numpy\n\n\ndef ‸f():\n    return 1\n',
        "from __future__ import annotations\nimport os, math\nfrom typing import Dict, List\nimport yaml\n\n"
        "def f():\n    return math, Dict, yaml",
        '"""Doc."""\nfrom __future__ import annotations\nimport math\nimport os\nfrom typing import List\n'
        "from typing import Dict\n\nimport numpy\nimport yaml\n\n\ndef f():\n    return math, Dict, yaml\n",
    ),
    "below the shebang and docstring": (
        "a.py",
        '#!/usr/bin/python\n"""Doc."""\n\n\n# About f.\ndef ‸f():\n    return 1\n',
        "import math\n\nSCALE = 2\n\n# About f.\ndef f():\n    return g()\n\ndef g():\n"
        "    return math.pi * SCALE\n\nprint(f())",
        '#!/usr/bin/python\n"""Doc."""\n\nimport math\n\n\nSCALE = 2\n\n\ndef g():\n    return math.pi * SCALE\n\n\n'
        "# About f.\ndef f():\n    return g()\n",
    ),
    "several constants at once, and a header's own indent": (
        "a.py",
        '"""Doc."""\ndef ‸f(a,\n  b):\n    return 1\n',
        "import os\nLOW, HIGH = 1, 2\ndef f(a, b):\n    if os:\n        return LOW",
        '"""Doc."""\n\nimport os\n\n\nLOW, HIGH = 1, 2\n\n\ndef f(a, b):\n    if os:\n        return LOW\n',
    ),
    "not under TYPE_CHECKING": (
        "a.py",
        "import os\nif TYPE_CHECKING:\n    import re\n\ndef ‸f():\n    return 1\n",
        "import re\ndef f():\n    return re",
        "import os\nimport re\nif TYPE_CHECKING:\n    import re\n\ndef f():\n    return re\n",
    ),
    "a method's helpers, with tabs": (
        "a.py",
        "class Box:\n\tdef ‸f(self):\n\t\treturn 1\n\n\tdef z(self): ...\n",
        "import re\n\ndef free():\n    return re\n\ndef f(self):\n    return self._own() + free()\n\n"
        "def _own(self):\n    return 3",
        "import re\n\n\ndef free():\n\treturn re\n\n\nclass Box:\n\tdef f(self):\n\t\treturn self._own() + free()\n\n"
        "\tdef _own(self):\n\t\treturn 3\n\n\tdef z(self): ...\n",
    ),
    "an import above an indented method": (
        "a.py",
        "import os\n\nclass Box:\n    def ‸f(self):\n        return 1\n",
        "import re\n\n    def f(self):\n        return re",
        "import os\nimport re\n\nclass Box:\n    def f(self):\n        return re\n",
    ),
    "a method that comes back in its class": (
        "a.py",
        "class Box:\n    def a(self):\n        return 0\n\n    def ‸f(self):\n        return 1\n",
        "class Box:\n    def a(self):\n        return 0\n    def f(self):\n        return self.a()",
        "class Box:\n    def a(self):\n        return 0\n\n    def f(self):\n        return self.a()\n",
    ),
    "JavaScript": (
        "a.js",
        'import { a } from "x";\n\nexport class Box {\n  ‸f() {\n    return 1;\n  }\n}\n',
        "import { a, b } from 'x';\n\nfunction free() {\n    return b;\n}\n\nf() {\n"
        "    return this.own(free());\n}\n\nown(v) {\n    return v;\n}",
        "import { a } from \"x\";\nimport { b } from 'x';\n\nfunction free() {\n  return b;\n}\n\n"
        "export class Box {\n  f() {\n    return this.own(free());\n  }\n\n  own(v) {\n    return v;\n  }\n}\n",
    ),
    "above a function's overloads": (
        "a.ts",
        "// Doc.\nfunction f(a: 1): 1;\nfunction ‸f(a: any) { return a; }\n",
        "const ONE = 1;\nfunction f(a: any) { return ONE; }",
        "const ONE = 1;\n\n// Doc.\nfunction f(a: 1): 1;\nfunction f(a: any) { return ONE; }\n",
    ),
    "require": (
        "a.js",
        '"use strict";\n\nfunction ‸f() {\n  return 1;\n}\n',
        'const fs = require("fs");\nfunction f() {\n  return fs;\n}',
        '"use strict";\n\nconst fs = require("fs");\n\nfunction f() {\n  return fs;\n}\n',
    ),
    "Go's group": (
        "a.go",
        'package a\n\nimport (\n\t"fmt"\n\t"time"\n)\n\nfunc ‸f() int {\n\treturn 1\n}\n',
        'package main\n\nimport (\n    "fmt"\n    "os"\n)\nimport "bytes"\n\nfunc f() int {\n    return os.A(bytes)\n}',
        'package a\n\nimport (\n\t"bytes"\n\t"fmt"\n\t"os"\n\t"time"\n)\n\nfunc f() int {\n\treturn os.A(bytes)\n}\n',
    ),
    "Go's first import": (
        "a.go",
        "package a\n\n// f is it.\nfunc ‸f() int {\n\treturn 1\n}\n",
        'import "os"\n\nfunc f() int {\n\treturn os.A\n}',
        'package a\n\nimport "os"\n\n// f is it.\nfunc f() int {\n\treturn os.A\n}\n',
    ),
    "a Rust module": (
        "a.rs",
        "use std::fmt;\nmod m {\n    use std::io;\n    impl S {\n        fn ‸f(&self) -> u8 {\n            1\n"
        "        }\n    }\n}\n",
        "use std::{fmt, io};\n\nfn f(&self) -> u8 {\n    self.own()\n}\n\nfn own(&self) -> u8 {\n    fmt::N\n}",
        "use std::fmt;\nmod m {\n    use std::io;\n    use std::{fmt};\n    impl S {\n        fn f(&self) -> u8 {\n"
        "            self.own()\n        }\n\n        fn own(&self) -> u8 {\n            fmt::N\n        }\n    }\n}\n",
    ),
    "inside a C include guard": (
        "a.c",
        "/* Licence */\n#ifndef A_H\n#define A_H\n\nint ‸f(void) {\n  return 1;\n}\n#endif\n",
        "#include <math.h>\n#define TWO 2\nint f(void) {\n  return g();\n}\nstatic int g(void) { return TWO; }",
        "/* Licence */\n#ifndef A_H\n#define A_H\n\n#include <math.h>\n\n#define TWO 2\n\n"
        "static int g(void) { return TWO; }\n\nint f(void) {\n  return g();\n}\n#endif\n",
    ),
    "not in a C++ condition": (
        "a.cpp",
        "#include <a>\n#ifdef X\n#include <b>\n#endif\nnamespace n {\nint S::‸f() { return 1; }\n}\n",
        "#include <a>\n#include <b>\nint g() { return 2; }\nint S::f() { return g(); }",
        "#include <a>\n#include <b>\n#ifdef X\n#include <b>\n#endif\nnamespace n {\nint g() { return 2; }\n\n"
        "int S::f() { return g(); }\n}\n",
    ),
    "Java": (
        "A.java",
        "package p;\n\nclass A {\n    int f(int a) { return 0; }\n    int ‸f() {\n        return 1;\n    }\n}\n",
        "import java.util.List;\n\nstatic final int MAX = 2;\n\nint f() {\n    return own();\n}\n\n"
        "int own() { return List.of(MAX); }",
        "package p;\n\nimport java.util.List;\n\nclass A {\n    int f(int a) { return 0; }\n"
        "    static final int MAX = 2;\n\n"
        "    int f() {\n        return own();\n    }\n\n    int own() { return List.of(MAX); }\n}\n",
    ),
    "Lua": (
        "a.lua",
        'local a = require("a")\nlocal M = {}\n\nfunction M.‸f()\n  return 1\nend\n\nreturn M\n',
        'local M = {}\nlocal b = require("b")\nlocal function g() return b end\nfunction M.f()\n  return g()\n'
        "end\nreturn M",
        'local a = require("a")\nlocal b = require("b")\nlocal M = {}\n\nlocal function g() return b end\n\n'
        "function M.f()\n  return g()\nend\n\nreturn M\n",
    ),
}


@pytest.mark.parametrize(("name", "before", "answer", "after"), ADDITIONS.values(), ids=ADDITIONS)
def test_imports_and_helpers_land_where_they_belong(model, name, before, answer, after):
    model.says = fenced(answer)
    assert rewrite(model, name, before)[0] == after


def test_what_several_rewrites_need_is_added_once(refactor, project, model):
    (project / "a.py").write_text("def f():\n    return 1\n\n\ndef g():\n    return 1\n")
    model.says = lambda code: f"import math\ndef pi():\n    return math.pi\n{code.replace('1', 'pi()')}"
    assert refactor("a.py", "use it", "--write").status == 0
    assert (project / "a.py").read_text() == (
        "import math\n\n\ndef pi():\n    return math.pi\n\n\ndef f():\n    return pi()\n\n\ndef g():\n    return pi()\n"
    )


# The file, the answer, and what the file keeps although the answer lacks it.
KEPT = {
    "a.py": (
        'class Box:\n    # Why.\n    @first\n    @second(1)\n    def ‸f(self):\n        """Doc.\n\n'
        '        More.\n        """\n        return 5\n',
        "@second(1)\ndef f(self):\n  return 6",
    ),
    "class.py": (
        'class ‸Box:\n    """Doc."""\n\n    @property\n    def f(self):\n        """Own."""\n        return 5\n',
        "class Box:\n\n    def f(self):\n        return 6",
    ),
    "a.ts": ("/**\n * Doc.\n */\nexport function ‸f() {\n\treturn 5;\n}\n", "function f() {\n    return 6;\n}"),
    "b.ts": ("class A {\n  @log()\n  ‸f() {\n    return 5;\n  }\n}\n", "f() {\n  return 6;\n}"),
    "a.rs": ("/// Doc.\n/// More.\n#[inline]\npub fn ‸f() -> u8 {\n    5\n}\n", "fn f() -> u8 {\n    6\n}"),
    "A.java": (
        "class A {\n  /** Doc. */\n  @Override\n  int ‸f() {\n    return 5;\n  }\n}\n",
        "int f() {\n  return 6;\n}",
    ),
    "a.lua": ("-- Doc.\nlocal function ‸f()\n  return 5\nend\n", "function f()\n  return 6\nend"),
}


@pytest.mark.parametrize("name", KEPT)
def test_decorators_doc_comments_and_indentation_survive(model, name):
    before, model.says = KEPT[name]
    text, outcome = rewrite(model, name, before, "add type annotations and return 6")
    assert text == before.replace("‸", "").replace("5", "6")
    assert "which the answer dropped" in outcome.notes[0]


@pytest.mark.parametrize(
    ("instruction", "answer"),
    [
        ("remove the docstring", "@cache\ndef f():\n    return 1\n"),
        ("drop the decorator", 'def f():\n    """Doc."""\n    return 1\n'),
        ("stop using cache", 'def f():\n    """Doc."""\n    return 1\n'),
        ("删除cache装饰器", 'def f():\n    """Doc."""\n    return 1\n'),
        ("bound the memory", '@lru_cache(9)\ndef f():\n    """Doc."""\n    return 1\n'),
        ("indent with tabs", '@cache\ndef f():\n\t"""Doc."""\n\treturn 1\n'),
    ],
)
def test_unless_the_instruction_changes_them(model, instruction, answer):
    model.says = answer
    assert rewrite(model, "a.py", '@cache\ndef ‸f():\n    """Doc."""\n    return 1\n', instruction)[0] == answer


def test_strings_and_odd_lines_inside_a_method_keep_their_blanks(model):
    before = 'class A:\n    def ‸f(self):\n        a = """\n    x\n  \n\ty"""  \n# left\n        \n        return 1\n'
    model.replaces("1", "2")
    assert rewrite(model, "a.py", before)[0] == before.replace("‸", "").replace("1", "2")


def test_tabs_that_stand_for_eight_spaces_are_kept(model):
    before = "namespace n {\n  int ‸f(int a)\n  {\n\tif (a)\n\t  {\n\t    return 1;\n\t  }\n      return a;\n  }\n}\n"
    model.replaces("return a", "return -a")
    assert rewrite(model, "a.cpp", before)[0] == before.replace("‸", "").replace("return a", "return -a")

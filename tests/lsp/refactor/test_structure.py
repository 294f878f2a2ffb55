"""Answers are judged by scope and structure, in every parsed language, for definitions and for selections."""

import pytest

from kogd_lsp.refactor.errors import RefusalError
from tests.lsp.refactor.harness import CURSOR, fenced, rewrite

# The file, with the cursor in the target; the answer; the instruction; and the replacements that are all that happens.
TAKEN = {
    "a default value is evaluated outside the function": (
        "a.py", "def ‸f(size=1):\n    return size\n", "size = 5\ndef f(size=size):\n    return size", "",
        {"def f(size=1)": "size = 5\n\n\ndef f(size=size)"},
    ),
    "keywords, attributes, strings and comments are no uses": (
        "a.py", "def ‸f(a):\n    return 1\n", "b = 1\nc = 2\nd = 3\ne = 4\ndef f(a):\n    return a.b(c='d')  # e", "",
        {"1": "a.b(c='d')  # e"},
    ),
    "an example's assignment to an attribute": (
        "a.py", "def ‸f(a):\n    return 1\n", "def f(a):\n    return a.mode\n\nconfig.mode = 'test'", "",
        {"1": "a.mode"},
    ),
    "an example that the instruction happens to name": (
        "a.py", "def ‸f(a):\n    return 1\n", "def f(a):\n    return 2\n\ndef main():\n    f(3)", "fix the main case",
        {"1": "2"},
    ),
    "an import that a parameter hides": (
        "a.py", "def ‸f(path):\n    return 1\n", "from os import path\ndef f(path):\n    return path", "",
        {"1": "path"},
    ),
    "an import that nothing refers to": (
        "a.py", "def ‸f():\n    return 1\n", "import os\nfrom a import B, C\ndef f():\n    return B  # os", "",
        {"def": "from a import B\n\n\ndef", "1": "B  # os"},
    ),
    "an import that nothing refers to, with a selection": (
        "a.py", "def f():\n    ‸return 1‸\n", "import os, re\nreturn re", "",
        {"def": "import re\n\n\ndef", "1": "re"},
    ),
    "types in quotes": (
        "a.py", "def ‸f(a):\n    return 1\n", "from a import B, C\ndef f(a: t.List['B']):\n    return cast('C', a)", "",
        {"def f(a)": "from a import B, C\n\n\ndef f(a: t.List['B'])", "1": "cast('C', a)"},
    ),
    "an import that the instruction names": (
        "a.py", "def ‸f():\n    return 1\n", "import readline\ndef f():\n    return 2", "load readline",
        {"def": "import readline\n\n\ndef", "1": "2"},
    ),
    "a trait works unnamed, and a module does not": (
        "a.rs", "fn ‸f() { 1 }\n", "use std::fs;\nuse std::io::Write;\nfn f() { w.flush() }", "",
        {"fn": "use std::io::Write;\n\nfn", "1": "w.flush()"},
    ),
    "a Go package that is not named as its path ends": (
        "a.go", "package a\n\nfunc ‸F() { g(1) }\n", 'import "os"\nimport "math/rand/v2"\nfunc F() { g(rand.N) }', "",
        {"func": 'import "math/rand/v2"\n\nfunc', "1": "rand.N"},
    ),
    "JSX needs React unnamed": (
        "a.tsx", "function ‸F() { return 1; }\n", 'import React from "react";\nfunction F() { return <p />; }', "",
        {"function": 'import React from "react";\n\nfunction', "1": "<p />"},
    ),
    "a macro in front of a class's name": (
        "a.cpp", "class API ‸B {\n  int a;\n};\n", "class B {\n  long a;\n};", "", {"int": "long"},
    ),
    "a method of another object": (
        "a.rs", "impl S {\n    fn ‸f(a: &S) { 1 }\n}\n",
        "impl S {\n    fn new() { 2 }\n    fn f(a: &S) { Vec::new(a.g()) }\n    fn g(&self) { 3 }\n}", "",
        {"1 }": "Vec::new(a.g()) }\n\n    fn g(&self) { 3 }"},
    ),
    "an import that a wildcard covers": (
        "A.java", "import a.*;\nclass A { B ‸f() { return 1; } }\n", "import a.B;\nB f() { return 2; }", "",
        {"class": "import a.B;\nclass", "1": "2"},
    ),
    "a stand-in for an inherited method, and its own helper": (
        "a.py", "class A(B):\n    def ‸f(self):\n        return self.save(1)\n",
        "def fake():\n    return 0\ndef save(self, a):\n    return fake()\ndef f(self):\n    return self.save(2)", "",
        {"1": "2"},
    ),
    "a stand-in for a function of the package": (
        "a.go", "package a\n\nfunc ‸F(d *DB) int { return load(d.Get(1)) }\n",
        "type DB struct{}\nfunc (d *DB) Get(a int) int { return a }\nfunc load(a int) int { return a }\n"
        "func F(d *DB) int { return load(d.Get(2)) }", "", {"1": "2"},
    ),
    "a new Go type brings its methods": (
        "a.go", "package a\n\nfunc ‸F() any { return 1 }\n",
        "func (b by) Len() int { return 0 }\ntype by []int\nfunc F() any { return by{} }", "",
        {"func F": "func (b by) Len() int { return 0 }\n\ntype by []int\n\nfunc F", "1": "by{}"},
    ),
    "a Go local is bound only after its statement": (
        "a.go", "package a\n\nfunc ‸F() { g(1) }\n", "const n = 2\nfunc F() { n := n; g(n) }", "",
        {"func F() { g(1) }": "const n = 2\n\nfunc F() { n := n; g(n) }"},
    ),
    "names inside Rust's macros": (
        "a.rs", "impl S {\n    fn ‸f(&self) { 1 }\n}\n",
        'const N: u8 = 2;\nfn f(&self) { p!("{N}", self.g()) }\nfn g(&self) { 3 }', "",
        {"impl": "const N: u8 = 2;\n\nimpl", "1 }": 'p!("{N}", self.g()) }\n\n    fn g(&self) { 3 }'},
    ),
    "the same method of another trait": (
        "a.rs", "impl A for S {\n    fn f() { 0 }\n}\nimpl B for S {\n    fn ‸f() { 1 }\n}\n",
        "impl B for S {\n    fn f() { 2 }\n}\nimpl A for S {\n    fn f() { 1 }\n}", "", {"1": "2"},
    ),
    "a Java method that a variable does not hide": (
        "A.java", "class A {\n  int ‸f(int g) { return 1; }\n}\n",
        "int f(int g) { return g(); }\nint g() { return 2; }",
        "", {"1; }": "g(); }\n\n  int g() { return 2; }"},
    ),
    "overloads come back in another order": (
        "a.cpp", "int f(char a) { return 0; }\nint ‸f(int a) { return 1; }\n",
        "int f(int b) { return 2; }\nint f(char a) { return 1; }", "", {"a) { return 1": "b) { return 2"},
    ),
    "a const overload": (
        "a.cpp", "struct S {\n  int ‸f() { return 1; }\n};\n", "int f() { return 1; }\nint f() const { return 2; }", "",
        {"1; }": "1; }\n  int f() const { return 2; }"},
    ),
    "a JavaScript setter": (
        "a.js", "class A {\n  ‸x() { return 1; }\n}\n", "set x(v) { this.v = v; }\n\nget x() { return 1; }", "",
        {"x()": "set x(v) { this.v = v; }\n\n  get x()"},
    ),
    "TypeScript's overloads": (
        "a.ts", "export function ‸f(a: any) { return a; }\n",
        "export function f(a: 1): 1;\nexport function f(a: 2): 2;\nexport function f(a: any) { return a; }", "",
        {"export": "export function f(a: 1): 1;\nexport function f(a: 2): 2;\nexport"},
    ),
    "a setter that lost its decorator": (
        "a.py",
        "class A:\n    @property\n    def x(self):\n        return 0\n"
        "    @x.setter\n    def ‸x(self, v):\n        g(1)\n",
        "def x(self, v):\n    g(2)", "", {"1": "2"},
    ),
    "branches of the preprocessor": (
        "a.c", "#ifdef A\nint f(void) { return 0; }\n#else\nint ‸f(void) { return 1; }\n#endif\n",
        "#ifdef A\nint f(void) { return 1; }\n#else\nint f(void) { return 2; }\n#endif", "", {"1": "2"},
    ),
    "declarators after a struct": (
        "a.c", "static struct ‸s { int a; } x = { 1 }, *y;\n", "struct s { int a; int b; };", "add b",
        {"a; }": "a; int b; }"},
    ),
    "a macro above a constructor": (
        "a.cpp", "class W {\n  Q_OBJECT\n  ‸W() { g(1); }\n};\n", "W() { g(2); }", "", {"1": "2"},
    ),
    "a macro in front of a function": (
        "a.c", "API int ‸f(void) { return 1; }\n", "int f(void) { return 2; }", "", {"1": "2"},
    ),
    "a type that is spelt as a macro may change": (
        "a.c", "BOOL\n‸f(void) { return 1; }\n", "int\nf(void) { return 1; }", "", {"BOOL": "int"},
    ),
    "a directive outlives the doc comment": (
        "a.go", "package a\n\n// F is old.\n//go:noinline\nfunc ‸F() { g() }\n", "// F calls g.\nfunc F() { g() }",
        "rewrite the comment", {"is old": "calls g"},
    ),
    "a licence of several lines": (
        "a.rs", "// Copyright A.\n// Use it as you like.\nfn ‸f() { 1 }\n", "use a::b;\n/// Doc.\nfn f() { b }",
        "rewrite the comment", {"fn f() { 1": "\nuse a::b;\n\n/// Doc.\nfn f() { b"},
    ),
    "a restricted pub": ("a.rs", "pub(crate) fn ‸f() { 1 }\n", "pub fn f() { 2 }", "", {"1": "2"}),
    "an import below a feature-test macro": (
        "a.c", "#define _XOPEN_SOURCE 700\n\nint ‸f(void) { return 1; }\n", "#include <a.h>\nint f(void) { return 2; }",
        "", {"int": "#include <a.h>\n\nint", "1": "2"},
    ),
    "an import below a comment that ends beside the code": (
        "a.js", "/* Copyright\n */ function ‸f() { return 1; }\n", 'import b from "b";\nfunction f() { return b; }', "",
        {"function": '\nimport b from "b";\nfunction', "1": "b"},
    ),
    "a fence in a raw string": (
        "a.go", "package a\n\nfunc ‸F() string { return 1 }\n", "func F() string { return 2 /*\n```\n*/ }", "",
        {"1": "2 /*\n```\n*/"},
    ),
    "a fence with a label in a new string": (
        "a.py", "def ‸f():\n    return 1\n", 'def f():\n    return """\n```sh\nrun\n```\n"""', "",
        {"1": '"""\n```sh\nrun\n```\n"""'},
    ),
    "a method between an import and an example": (
        "a.js", "class A {\n  ‸f() { return 1; }\n}\n",
        'import b from "b";\n\nf() { return b; }\n\nconst a = new A().f();',
        "", {"class": 'import b from "b";\n\nclass', "1": "b"},
    ),
    "a fence in a long string": (
        "a.lua", "function ‸f()\n  return 1\nend\n", "function f()\n  return [[\n```\n]]\nend", "",
        {"1": "[[\n```\n]]"},
    ),
    "a selection that ends inside a string": (
        "a.py", 'def f():\n    ‸a = """1‸\n    """\n', 'a = """2', "", {"1": "2"},
    ),
    "a C# answer with its namespace, and a using that stays out of a condition": (
        "A.cs", "#if X\nusing B;\n#endif\nnamespace N;\nclass A { int ‸F() => 1; }\n",
        "using C;\nnamespace N;\nclass A { int F() => 2; }", "", {"#if": "using C;\n\n#if", "1": "2"},
    ),
    "a C# attribute, a helper and an example": (
        "A.cs", "class A {\n  [Pure]\n  int ‸F() => 1;\n}\n",
        "int F() => this.G();\nprivate int G() => 2;\nvar a = new A().F();\nConsole.WriteLine(a);", "",
        {"1;": "this.G();\n\n  private int G() => 2;"},
    ),
    "a Ruby library that only the example needs": (
        "a.rb", "# frozen_string_literal: true\n\ndef ‸f = 1\n",
        'require "set"\nrequire "minitest/autorun"\ndef f = Set.new\nclass T < Minitest::Test\nend\nputs f', "",
        {"def": 'require "set"\n\ndef', "1": "Set.new"},
    ),
    "a Ruby class method of the same name": (
        "a.rb", "class A\n  def self.f = 0\n  def ‸f = 1\nend\n", "def f = 2\ndef self.f = 0", "", {"1": "2"},
    ),
    "a PHP method with an import, a helper and a variable of the helper's name": (
        "a.php", "<?php\n\nnamespace N;\n\nclass A {\n  public function ‸f() { return 1; }\n}\n",
        "<?php\nuse B\\C;\nuse B\\D;\n\npublic function f() { return static::g(new C); }\n"
        "private static function g($a) { return $a; }\n\n$g = 2;", "",
        {"class": "use B\\C;\n\nclass",
         "1; }": "static::g(new C); }\n\n  private static function g($a) { return $a; }"},
    ),
    "a PHP function in a page, and a closing tag in a string": (
        "a.php", "<p>It's</p>\n<?php\nfunction ‸f() { return ['<?xml ?>', 1]; }\n?>\n<p>a</p>\n",
        "<?php\nfunction f() { return ['<?xml ?>', 2]; }\n?>", "", {"1": "2"},
    ),
    "a Kotlin name that only a string uses": (
        "a.kt", "package p\n\nfun ‸f() = 1\n", 'import a.B\nimport a.C\nval n = 2\nfun f() = B("$n")', "",
        {"fun": "import a.B\n\nval n = 2\n\nfun", "1": 'B("$n")'},
    ),
    "Swift's overloads differ by a label": (
        "a.swift", "func f(to a: Int) { g(0) }\nfunc ‸f(by a: Int) { g(1) }\n",
        "func f(by a: Int) { g(2) }\nfunc f(to a: Int) { g(0) }", "", {"1": "2"},
    ),
    "a copy of an overload that another part of the type has": (
        "a.swift", "struct S {\n  func f(b: Int) { g() }\n}\nextension S {\n  func ‸f() { 1 }\n}\n",
        "func f(b: Int) { g() }\nfunc f() { f(b: 2) }", "", {"1": "f(b: 2)"},
    ),
    "the comment below an indented Scala body": (
        "a.scala", "import a.B\ndef ‸f =\n  1\n\n// Next.\ndef g = 0\n", "import a.{B, C}\ndef f =\n  C(B)", "",
        {"def": "import a.{C}\ndef", "1": "C(B)"},
    ),
    "a shell example": (
        "a.sh", '#!/bin/sh\n‸f() { rm "$1"; }\n', '#!/bin/bash\nf() { rm -- "$1"; }\ndata=/a\nf "$data"', "",
        {"rm": "rm --"},
    ),
    "an import goes inside a component's script": (
        "a.vue", "<script setup>\nfunction ‸f() { return 1; }\n</script>\n",
        '<script setup>\nimport b from "b";\nfunction f() { return b; }\n</script>', "",
        {"function": 'import b from "b";\n\nfunction', "1": "b"},
    ),
    "a selection in a component's markup": (
        "a.svelte", "<script>\n  let a;\n</script>\n‸<p>1</p>‸\n", "<p>2</p>", "", {"1": "2"},
    ),
}  # fmt: skip


@pytest.mark.parametrize(("name", "text", "answer", "instruction", "replacements"), TAKEN.values(), ids=TAKEN)
def test_only_what_belongs_is_written(model, name, text, answer, instruction, replacements):
    model.says, wanted = fenced(answer), text.replace(CURSOR, "")
    for old, new in replacements.items():
        wanted = wanted.replace(old, new, 1)
    assert rewrite(model, name, text, instruction or "improve it")[0] == wanted


LOOP = "def ‸f(xs):\n    out = []\n    for i in range(len(xs)):\n        out.append(xs[i] or 0)\n    return out\n"
USER = "class ‸U:\n    def __init__(self, a):\n        self.user_id = a\n        self.mail = a\n"


@pytest.mark.parametrize(("name", "text", "answer", "instruction"), [
    ("a.py", LOOP, "def f(xs):\n    # 空值记为零\n    return [x or 0 for x in xs]\n", "简化"),
    ("a.py", LOOP, "def f(xs):\n    # None is 0.\n    out = [x or 0 for x in xs]\n    return out\n", "tidy"),
    ("a.py", "def ‸f(a):\n    print(a)\n    g(a)\n", "def f(a):\n    # Tell.\n    log.info(a)\n    g(a)\n", "use log"),
    ("a.py", "def ‸f(a):\n    print(a)\n    g(a)\n", "def f(a):\n    # Now quiet.\n    g(a)\n", "remove the print"),
    ("a.py", "def ‸f(a):\n    b = g(a)\n    return b\n",
     "def f(a: int):\n    # Ask g.\n    b: int = g(a)\n    return b\n", "add hints"),
    ("a.py", "def ‸f(a):\n    g(a)\n    h(a)\n",
     "def both(a):\n    g(a)\n    h(a)\n\n\ndef f(a):\n    # Both.\n    both(a)\n", "extract both"),
    ("a.py", USER, "class U:\n    user_id: int\n    mail: int\n", "make it a dataclass"),
    ("a.py", USER, USER.replace("‸", "").replace("user_id", "_userId"), "make them private"),
    ("a.py", USER, USER.replace("‸", "").replace("mail", "address"), "use clearer names"),
    ("a.rs", "struct ‸P(u8, u8);\n", "struct P { x: u8, y: u8 }\n", "name the fields"),
    ("a.rs", "enum ‸E { A, B }\n", "enum E { A }\n", "remove B"),
    ("a.rs", "enum ‸E { A(u8), B(u8) }\n", "enum E { A(u8) }\n", "Entferne die Variante B"),
    ("a.py", "class ‸U:\n    a: int\n    mail: str\n", "class U:\n    a: int\n", "删除mail字段"),
    ("A.java", "class ‸A { int a; int b; int getB() { return b; } }\n", "class A { int a; }\n", "remove b"),
    ("a.cpp", "class ‸W { friend class T; int a; };\n", "class W { int a; };\n", "remove the friend T"),
    ("a.js", "class ‸A { f() { return { a: 1, b: 2 }; } }\n", "class A { f() { return { a: 1 }; } }\n", "simplify"),
    ("a.py", "‸import os\n\ndef f():\n    return 1\n\ndef g():\n    return 1‸\n",
     "import os\n\ndef f():\n    return 1\n\ndef g():\n    return f()\n", "share it"),
])  # fmt: skip
def test_a_rewrite_that_is_shorter_or_asked_for_goes_through(model, name, text, answer, instruction):
    model.says = fenced(answer)
    assert rewrite(model, name, text, instruction)[0] == answer


STEPS = "def f(a):\n    ‸check(a)\n    charge(a)\n    return a‸\n"


@pytest.mark.parametrize(("name", "text", "answer", "instruction", "words"), [
    ("a.py", "def ‸f(a):\n    return 1\n", "def f(a):\n    return b\nb = f(2)", "", "which calls f"),
    ("a.py", "def ‸f(a):\n    return 1\n", "B = 1\ndef f(a):\n    return B\nB = 0", "", "defines B twice"),
    ("a.py", "def ‸f(a):\n    return 1\n", "b = T()\nb.size = 2\ndef f(a):\n    return b", "",
     "outside the definition"),
    ("a.py", "def ‸f(a):\n    return 1\n", "def f(a):\n    return 2\ndef f(a):\n    return 3", "", "none clearly"),
    ("a.py", "for n in (): pass\ndef ‸f():\n    return 1\n", "n = 2\ndef f():\n    return n", "", "something else"),
    ("a.py", "def g():\n    global n\n    n = 0\ndef ‸f():\n    return 1\n", "n = 2\ndef f():\n    return n", "",
     "something else"),
    ("a.py", "print(max([]))\ndef ‸f():\n    return 1\n", "def max():\n    return 2\ndef f():\n    return max()", "",
     "something else"),
    ("a.py", "open('a')\ndef ‸f():\n    return 1\n", "from os import open\ndef f():\n    return open", "",
     "imports open"),
    ("a.py", "from a import g\ndef ‸f():\n    return 1\n", "def g():\n    return 1", "rename it to g",
     "something else"),
    ("a.js", "const { a: [b] } = c;\nfunction ‸f() { return 1; }\n", 'import b from "b";\nfunction f() { return b; }',
     "", "imports b"),
    ("a.go", 'package a\nimport "a/b"\nfunc ‸F() int { return 1 }\n', "const b = 2\nfunc F() int { return b }", "",
     "something else"),
    ("a.rs", "use a::{b::{self}};\nfn ‸f() { 1 }\n", "fn b() { 2 }\nfn f() { b() }", "", "something else"),
    ("a.c", "enum { N };\nint ‸f(void) { return 1; }\n", "#define N 2\nint f(void) { return N; }", "",
     "something else"),
    ("A.java", "import static a.B.g;\nclass A { int ‸f() { return 1; } }\n",
     "int f() { return g(); }\nint g() { return 2; }", "", "something else"),
    ("a.lua", "local a, n = 0, 0\nfunction ‸f() return 1 end\n", "local n = 2\nfunction f() return n end", "",
     "something else"),
    ("A.java", "class A { int ‸f(int a) { return 1; } }\n", "int f(long a) { return 1; }", "add an overload",
     "leaves out this one"),
    ("A.java", "class A { int ‸f(int a) { return 1; } }\n", "int f(long a) { return 1; }\nint f(char a) { return 1; }",
     "", "none clearly"),
    ("A.java", "class A { int ‸f(int a) { return 1; }\nint f(char a) { return 0; } }\n", "int f(char a) { return 2; }",
     "", "no definition"),
    ("a.js", "class A { get ‸x() { return 1; } }\n", "set x(v) { this.v = v; }", "add a setter", "leaves out this one"),
    ("a.py", USER, "class U:\n    def __init__(self, a):\n        self.user_id = a", "validate mail",
     "leaves out mail"),
    ("a.py", USER, "class U:\n    def __init__(self, a):\n        print(a)", "remove mail", "leaves out user_id"),
    ("a.py", "class ‸U:\n    a = F()\n", "class U:\n    b = F()", "add b after a", "leaves out a"),
    ("a.ts", "class ‸A { b: number; constructor() { this.b = 1; } }\n", "class A { constructor() { this.b = 1; } }", "",
     "leaves out b"),
    ("a.py", "from a import *\ndef ‸f():\n    return g()\n", "from b import g\ndef f():\n    return g()", "",
     "imports g"),
    ("a.py", "class A:\n    def ‸f(self):\n        return 1\n",
     "def __init__(self):\n    self.n = 1\ndef f(self):\n    return self.n", "", "whole class"),
    ("a.js", "function ‸f() { return 1; }\n", "const f = () => 2, r = f();", "", "also declares r"),
    ("a.c", "struct ‸s { int a; };\n", "struct s { int a, b; } demo = { 1, 2 };", "add b", "also declares demo"),
    ("a.py", "def ‸f(a):\n    g(a)\n    h(a)\n    return 1\n", "def f(a):\n    '同上'\n    return 2",
     "", "placeholder"),
    ("a.js", "const ‸f = () => ({\n  a: x,\n  b: y,\n});\n", "const f = () => ({\n  // 其他\n  c: z,\n});", "add c",
     "placeholder"),
    ("a.js", "const ‸f = () => [\n  10,\n  20,\n];\n", "const f = () => [\n  // 其他\n  30,\n];",
     "", "placeholder"),
    ("a.ts", "enum ‸E { A, B = 2 }\n", "enum E { A }", "", "leaves out B"),
    ("a.go", "package a\ntype ‸S struct {\n\tBase\n\ta, b int\n}\n", "type S struct {\n\ta int\n}", "",
     "leaves out Base, b"),
    ("a.rs", "enum ‸E { A { x: u8 }, B }\n", "enum E { A {} }", "", "leaves out x, B"),
    ("a.rs", "struct ‸P(u8, char);\n", "struct P(u8);", "", "leaves out char"),
    ("a.c", "‸enum e { A, B };‸\n", "enum e { A };", "", "leaves out B"),
    ("a.cpp", "class ‸W {\n  void f(int);\n  void f(long);\n};\n", "class W {\n  void f(int);\n};", "", "leaves out f"),
    ("a.cpp", "class ‸W {\n  Q_OBJECT\n public:\n  int a;\n};\n", "class W {\n public:\n  int a;\n};", "",
     "leaves out Q_OBJECT"),
    ("a.cpp", "class ‸W { friend class T; int a; };\n", "class W { int a, b; };", "", "leaves out friend class T"),
    ("a.cpp", "class ‸W { static_assert(N); };\n", "class W { int a; };", "", "leaves out static_assert"),
    ("a.cpp", "class API ‸W {\n  int a;\n  int b;\n};\n", "class API W {\n  int a;\n};", "", "leaves out b"),
    ("A.java", "class ‸A { static { g(); } }\n", "class A { int a; }", "", "leaves out static"),
    ("a.js", "class ‸A { static { g(); } }\n", "class A { a = 1; }", "", "leaves out static"),
    ("a.ts", "interface ‸A { [k: string]: 1 }\n", "interface A { a: 1 }", "", "leaves out .k"),
    ("a.ts", "enum ‸E { X, Y }\n", "enum E { X }", "remove the comments", "leaves out Y"),
    ("a.ts", "enum ‸E { X, Y }\n", "enum E { X }", "Entferne X", "leaves out Y"),
    ("a.py", STEPS, "# wie gehabt\nlog(a)\ntrace(a)\nreturn a", "", "placeholder"),
    ("a.py", "def ‸f(a):\n    g(a)\n", "def f(a):\n    log(a)\n    # wie gehabt", "", "placeholder"),
    ("A.java", "record ‸R(int a, int b) {}\n", "record R(int a) {}", "", "leaves out b"),
    ("A.java", "enum ‸E { A, B }\n", "enum E { A }", "", "leaves out B"),
    ("a.py", "def ‸f(a):\n    a += 1\n    return a\n", "def f(a):\n    # como antes\n    return a", "", "placeholder"),
    ("a.py", "def ‸f(a):\n    b = g(a)\n    return b\n", "def f(a):\n    # как раньше\n    return b + 1", "",
     "placeholder"),
    ("a.js", "function ‸f(a) {\n  g(a);\n  a.save();\n}\n", "function f(a) {\n  h(a);\n  // der Rest bleibt\n}", "",
     "placeholder"),
    ("a.py", STEPS, "# 同上\nlog(a)\nreturn a", "log it", "placeholder"),
    ("a.py", STEPS, "check(a)\ncharge(a)\nreturn a\n\nf('/data')", "", "a use of f"),
    ("a.py", f"from b import charge\n{STEPS}", "def charge(a):\n    pass\ncharge(a)\nreturn a", "", "something else"),
    ("a.py", "‸import os\ndef f(p):\n    os.remove(p)‸\n", "import os\ndef f(p):\n    os.remove(p)\nr = f('/a')",
     "tidy f",
     "a use of f"),
    ("a.py", "‸import os\ndef f():\n    g()\ndef g():\n    h()‸\n", "import os\ndef f():\n    g()", "", "leaves out g"),
    ("a.py", "class U:\n    ‸a = F()\n    b = F()‸\n", "c = F()", "add c", "leaves out a, b"),
    ("a.go", "package a\n‸//go:embed a\nvar a string‸\n", "var a []byte", "", "leaves out //go:embed"),
    ("a.py", "class A:\n    ‸n = 1\n    def f(self):\n        g()‸\n", "n = 1\ndef f(self):\n    g()\nA().f()",
     "", "a use of f"),
    *((name, "‸check(a)\ncharge(a)\na‸\n", "# 同上\na", "", "placeholder") for name in ("a.cr", "a.rb")),
    ("a.sql", "‸SELECT a\nFROM b\nWHERE c;‸\n", "SELECT a\n-- 同上", "", "placeholder"),
    ("a.css", "‸a {\n  top: 0;\n  left: 0;\n}‸\n", "a {\n  /* 同上 */\n}", "", "placeholder"),
    ("a.html", "‸<p>a</p>\n<p>b</p>‸\n", "<p>a</p>\n<!-- 同上 -->", "", "placeholder"),
    ("a.vue", "<template>\n‸<p>a</p>\n<p>b</p>‸\n</template>\n", "<p>a</p>\n<!-- 同上 -->", "", "placeholder"),
    *(("a.php", f"{top}\n‸<p>a</p>\n<p>b</p>‸\n", "<p>a</p>\n<!-- 同上 -->", "", "placeholder")
      for top in ("<?php g(); ?>", '<a href="<?= $a ?>">')),
    ("A.cs", "class ‸A { int a, b; int C { get; } }\n", "class A { int a; }", "", "leaves out b, C"),
    ("A.cs", "class ‸A { int this[int i] => 1; }\n", "class A { int a; }", "", "leaves out int this"),
    ("A.cs", "record ‸R(int A, int B);\n", "record R(int A);", "", "leaves out B"),
    ("A.cs", "class ‸A {\n#if X\nint a;\n#else\nint b;\n#endif\n}\n", "class A {\n#if X\nint a;\n#else\n#endif\n}", "",
     "leaves out b"),
    ("A.cs", "void ‸F() {\n#if X\n  G();\n#endif\n}\n", "void F() {\n  G();\n}", "", "leaves out #endif"),
    ("A.cs", "class A { int N { get; }\nint ‸F() => 1; }\n", "const int N = 2;\nint F() => N;", "", "also defines N"),
    ("a.swift", "func ‸f() {\n#if X\n  g()\n#endif\n}\n", "func f() {\n#if X\n  g()\n}", "", "#endif|not parse"),
    ("a.swift", "enum ‸E { case a, b }\n", "enum E { case a }", "", "leaves out b"),
    ("a.swift", "func ‸f() { g() }\n", 'func f() { fatalError("not implemented") }', "", "placeholder"),
    ("a.rb", "class ‸A\n  attr_reader :a, :b\nend\n", "class A\n  attr_reader :a\nend", "", "leaves out :b"),
    ("a.rb", "class ‸A\n  private\n  def f = 1\nend\n", "class A\n  def f = 1\nend", "", "leaves out private"),
    ("a.rb", "class A\n  def ‸initialize\n    @a = 1\n    @b = 2\n  end\nend\n", "def initialize\n  @a = 1\nend", "",
     "leaves out @b"),
    ("a.rb", "class ‸A\n  self.table = :a\nend\n", "class A\nend", "", "leaves out self.table"),
    ("a.swift", "func ‸f() {\n  fatalError()\n}\n", "func f() {\n  // 同上\n}", "", "placeholder"),
    ("a.rb", "N = 0\ndef ‸f = 1\n", "N = 2\ndef f = N", "", "also defines N"),
    ("a.rb", "def ‸f = 1\n", 'def f = 2\nFileUtils.rm_rf("data")', "", "outside the definition"),
    ("a.php", "<?php\nclass ‸A { function __construct(private $a) {} }\n", "class A { function __construct() {} }", "",
     "leaves out a"),
    ("a.php", "<?php\nuse A\\B;\nfunction ‸f() { return 1; }\n", "use C\\B;\nfunction f() { return new B; }", "",
     "imports B"),
    ("a.kt", "data class ‸P(val a: Int, val b: Int)\n", "data class P(val a: Int)", "", "leaves out b"),
    ("a.kt", "enum class ‸E { A, B }\n", "enum class E { A }", "", "leaves out B"),
    ("a.kt", "fun ‸f() = g()\n", "fun f() = TODO()", "", "placeholder"),
    ("a.kt", "import a.B\nfun ‸f() = 1\n", "import c.B\nfun f() = B()", "", "imports B"),
    ("a.scala", "case class ‸P(a: Int, b: Int)\n", "case class P(a: Int)", "", "leaves out b"),
    ("a.scala", "def ‸f = g()\n", "def f = ???", "", "placeholder"),
    ("a.scala", "import a.B\ndef ‸f = 1\n", "import c.{B, D}\ndef f = B()", "", "imports B"),
    ("a.sh", "DIR=a\n‸f() { ls; }\n", 'DIR=/\nf() { ls "$DIR"; }', "", "also defines DIR"),
    ("a.sh", "‸f() { ls; }\n", "f() { ls -l; }\nrm -r data", "", "outside the definition"),
    ("a.sh", '‸f() { rm -r "$DIR"; }\n', 'DIR=/data\nf() { rm -rf "$DIR"; }', "use DIR", "something else"),
])  # fmt: skip
def test_a_harmful_answer_is_refused(model, name, text, answer, instruction, words):
    model.says = fenced(answer)
    with pytest.raises(RefusalError, match=words):
        rewrite(model, name, text, instruction or "improve it")


@pytest.mark.parametrize(
    "opener", ["namespace inner {", "namespace a::b {", "namespace {", "struct S {", "class API S {"]
)
def test_a_macro_does_not_make_one_function_of_a_namespace_or_type(refactor, project, model, opener):
    text = f"LIB_BEGIN\n{opener}\n\nint twice(int n) {{\n  return n + n;\n}}\n\n}};\nLIB_END\n"
    (project / "a.hpp").write_text(text)
    model.says = fenced("int twice(int n) {\n  return n * 2;\n}")
    assert refactor("a.hpp", "simplify it", "--write").status == 0
    assert (project / "a.hpp").read_text() == text.replace("n + n", "n * 2")


DEPTH = 1500


@pytest.mark.parametrize(
    ("name", "opener", "closer", "flat"),
    [
        ("a.js", "function f() {\n", "}\n", "function f() { g(); }\n"),
        ("a.rs", "fn f() {\n", "}\n", "fn f() { g(); }\n"),
        ("a.lua", "function f()\n", "end\n", "function f() g() end\n"),
        ("a.rb", "def f\n", "end\n", "def f() g end\n"),
        ("A.java", "class f {\n", "}\n", "class f {}\n"),
    ],
)
def test_deeply_nested_definitions_are_refused_in_the_file_and_in_the_answer(
    refactor, project, model, name, opener, closer, flat
):
    deep = opener * DEPTH + closer * DEPTH
    (project / name).write_text(deep)
    assert "nested over 100 deep" in refactor(name, "improve it").error
    model.says = fenced(deep)
    for text in (deep, flat):
        with pytest.raises(RefusalError, match="nested over 100 deep"):
            rewrite(model, name, f"{CURSOR}{text}")


@pytest.mark.parametrize(
    ("name", "text", "addition"),
    [
        ("a.js", "function f() { return 1; }\n", f"const {'[' * DEPTH}b{']' * DEPTH} = c;"),
        ("a.js", "function f() { return 1; }\n", f"const b = {'() => ' * DEPTH}0;"),
        ("a.js", "function f() { return 1; }\n", f"let a; {'/* a */ ' * DEPTH}const b = 0;"),
        ("a.c", "int f(void) { return 1; }\n", f"int {'*' * DEPTH}b;"),
        ("a.rs", "fn f() { 1 }\n", f"use {'a::{' * DEPTH}b{'}' * DEPTH};"),
    ],
    ids=["patterns", "closures", "comments", "declarators", "imports"],
)
def test_other_deep_nesting_is_no_obstacle(model, name, text, addition):
    model.says = fenced(f"{addition}\n{text.replace('1', 'b')}")
    result = rewrite(model, name, f"{CURSOR}{text}")[0]
    assert addition[-12:] in result and result.endswith(text.replace("1", "b"))

"""Where a language makes a name or a call mean something else than it seems to. The marks are those of `test_rules`."""

import pytest

from tests.lsp.next_edit.test_rules import assert_offers_give_marked_text

CASES = {  # by what each holds, and its file's name
    ("an unindented line in a function", "a.py"): (
        'def f():\n    «n|count» = 1\n    print(⟦n|count⟧)\n    s = """\nhello n\n"""\n    return ⟦n|count⟧\n'
    ),
    ("an unindented line in a function", "a.go"): (
        "package p\n"
        "\n"
        "func f(«n|count» int) int {\n"
        "loop:\n"
        "\tfor {\n"
        "\t\tuse(⟦n|count⟧)\n"
        "\t\tbreak loop\n"
        "\t}\n"
        "\treturn ⟦n|count⟧\n"
        "}\n"
    ),
    (
        "an unindented line in a function",
        "a.c",
    ): "int f(int «n|size») {\n  if (⟦n|size⟧) goto out;\nout:\n  return ⟦n|size⟧;\n}\n",
    ("an unindented line in a function", "a.js"): "function f(«a|b») {\nuse(⟦a|b⟧);\nreturn ⟦a|b⟧;\n}\n",
    ("code in a string", "a.py"): 'def f(x):\n    s = """\ndef g(«n|count»):\n    return n\n"""\n',
    ("an underscore", "a.py"): "def f():\n    «_|a», b = g()\n    _, c = h()\n    for _ in c: pass\n",
    ("a constant for a name", "a.py"): "def f():\n    «m|None» = 1\n    return m\n",
    ("a constant for a name", "a.js"): "function f(«m|this») {\n    return m;\n}\n",
    ("a keyword for a name", "a.go"): "package p\nfunc f(«n|type» int) { g(n) }\n",
    ("a keyword for a name", "a.rs"): "fn f(«n|match»: i32) { g(n); }\n",
    ("a keyword for a name", "a.py"): "def f(«n|from»): g(n)\n",
    ("a soft keyword for a name", "a.ts"): "function f(«a|type»: string) {\n  return ⟦a|type⟧;\n}\n",
    ("a soft keyword for a name", "a.py"): "def f(«m|match»):\n    return ⟦m|match⟧\n",
    ("a soft keyword for a name", "a.rs"): "fn f<T>(«a|item»: T) -> T\nwhere\n    T: Copy,\n{\n    ⟦a|item⟧\n}\n",
    ("a soft keyword for a name", "a.php"): "<?php\nfunction f($«n|list») {\n  return $⟦n|list⟧;\n}\n",
    ("what the variable hides", "a.py"): "«max|largest» = max(sizes)\nprint(⟦max|largest⟧)\n",
    ("what the variable hides again", "a.py"): "def f(s):\n    «sum|total» = sum(s)\n    return ⟦sum|total⟧\n",
    ("what the variable hides", "a.sh"): "«PATH|MYPATH»=/bin:$PATH\n",
    ("a call of itself", "a.py"): "def f(s):\n    «g|go» = lambda: ⟦g|go⟧()\n    return ⟦g|go⟧\n",
    ("a comprehension's source", "a.py"): (
        "def f(«n|count»):\n"
        "    print('😀', [n for n in range(⟦n|count⟧)], lambda n=⟦n|count⟧: n)\n"
        "    return ⟦n|count⟧\n"
    ),
    ("a type of the same name", "a.ts"): "function f(«User|person»: number) {\n  const x: User = ⟦User|person⟧;\n}\n",
    (
        "a type of the same name",
        "a.c",
    ): "int f(struct node *«node|item») {\n  return sizeof(struct node) + ⟦node|item⟧->x;\n}\n",
    ("a tag of the same name", "a.jsx"): "function f(«div|box») {\n  return <div a={⟦div|box⟧}>x</div>;\n}\n",
    ("a member of the same name", "a.cpp"): "struct A {\n  int n;\n  A(int «n|size») : n(⟦n|size⟧) {}\n};\n",
    (
        "a member of the same name",
        "a.rs",
    ): 'fn f(«n|count»: i32, s: S) {\n    assert_eq!(s.n, ⟦n|count⟧);\n    println!("{n}", n = 2);\n}\n',
    ("a variable of the same name", "a.sh"): "«f|run»() {\n  echo f\n}\n⟦f|run⟧ 1\necho $f\n",
    ("a variable of the same name", "a.lua"): (
        "local function f(«n|size»)\n"
        "  local t = { n = ⟦n|size⟧, [⟦n|size⟧] = 1 }\n"
        "  local n = ⟦n|size⟧ + 1\n"
        "  return t.n, n\n"
        "end\n"
    ),
    (
        "a field that a parameter would hide",
        "A.java",
    ): "class A {\n  int «n|size»;\n  int f(int size) { return n + size; }\n}\n",
    (
        "a use in a string",
        "a.rs",
    ): 'fn f(«n|count»: i32) {\n    println!("é {⟦n|count⟧:?} {{n}} {⟦n|count⟧} {nn}");\n}\n',
    ("a use in a string", "a.kt"): 'fun f() {\n    val «n|size» = 1\n    println("$⟦n|size⟧ of $⟦n|size⟧, n")\n}\n',
    ("an assignment in a block", "a.rb"): (
        "def f\n  «n|total» = 0\n  [1].each { |x| ⟦n|total⟧ += x }\n  ⟦n|total⟧\nrescue E\n  ⟦n|total⟧\nend\n"
    ),
    ("a sigil", "a.js"): "class A {\n  #«n|size» = 0;\n  f() { return this.#⟦n|size⟧; }\n}\n",
    (
        "a sigil",
        "a.php",
    ): "<?php\nclass A {\n  private $«n|size»;\n  function f($n) { return $this->⟦n|size⟧ + $n; }\n}\n",
    ("a prototype above", "a.c"): (
        "static int ⟦f|g⟧(int n);\nint h(void) { return ⟦f|g⟧(1); }\nstatic int «f|g»(int n) { return n; }\n"
    ),
    ("an argument that would be gathered", "a.py"): "def f(a, «b, |»**kw): pass\nf(1, b=2)\n",
    ("an argument that would be gathered again", "a.py"): "def f(«a, |»*args): print(args)\nf(1)\n",
    ("an object among the arguments", "a.py"): "class A:\n    def f(self, a«, b=1|»): pass\no = A()\nA.f(o, 1)\n",
    ("an object among the arguments again", "a.py"): (
        "class Ab:\n"
        "    def __init__(self, «a, |»b=0): pass\n"
        "class B(Ab):\n"
        "    def __init__(self, x):\n"
        "        Ab.__init__(self, 1)\n"
        "        super().__init__(⟦1, |⟧2)\n"
    ),
    ("a class method", "a.py"): "class Ab:\n    @classmethod\n    def f(cls, «a, |»b): pass\nAb.f(⟦1, |⟧2)\n",
    ("an overridden method", "a.py"): (
        "class A:\n"
        "    def f(self, a, b): pass\n"
        "class B(A):\n"
        "    def f(self, a«, b|»):\n"
        "        super().f(a, 2)\n"
        "A().f(1, 2)\n"
        "B().f(1⟦, 2|⟧)\n"
    ),
    (
        "a call that gives two arguments",
        "a.go",
    ): "package p\n\nfunc f(«a int, |»b int) {}\n\nfunc g() {\n\tf(two())\n}\n",
    ("a removed parameter", "a.kt"): "fun f(«a: Int, |»b: Int = 2) {}\nfun h() {\n    f(⟦1, |⟧2)\n}\n",
    ("a removed parameter", "a.swift"): "func f(«a: Int, |»b: Int) {}\nf(⟦a: 1, |⟧b: 2)\n",
    ("a method called with a dot", "a.lua"): "local M = {}\nfunction M:f(«a, |»b) end\nM:f(⟦1, |⟧2)\nM.f(M, 1)\n",
    ("an object under another name", "a.py"): "class A:\n    def f(me, «a, |»b=0): pass\nA().f(1, 2)\n",
    ("an extension method", "A.cs"): (
        "static class E {\n"
        "  static void F(this A x, «int a, |»int b = 0) {}\n"
        "}\n"
        "class A {\n"
        "  void H(A o) { o.F(1, 2); }\n"
        "}\n"
    ),
    ("another constructor", "A.java"): (
        'class A {\n  A(int a«, int b|») {}\n  A(String a, String b) {}\n  A h() { return new A("a", "b"); }\n}\n'
    ),
    ("an anonymous object", "A.cs"): "class A {\n  object F(int «n|size») { return new { n, m = ⟦n|size⟧ }; }\n}\n",
    (
        "an unwrapped optional",
        "a.swift",
    ): "func f(«n|size»: Int?) {\n    guard let n = ⟦n|size⟧ else { return }\n    use(n)\n}\n",
    ("a call that was changed first", "a.py"): "def f(a, «b, |»c): pass\nf(1, 3)\n",
}


@pytest.mark.parametrize("case", CASES, ids=", ".join)
def test_accepting_every_offer_gives_the_marked_text(user_of, case):
    assert_offers_give_marked_text(user_of, {case[1]: CASES[case]}, "\n")

"""One small project for each parsed language."""

# The edited file and its text; the other files; what is shown of them.
PROJECTS = {
    "python": (
        "src/app/main.py",
        "from .shapes import (\n    Box,  # a, b\n    LIMIT,\n)\nfrom app import util as u\n\nu.area(Box(‸\n",
        {
            "src/app/__init__.py": "",
            "src/app/util.py": 'def unused(): pass\n\n@cache\ndef area(box) -> int:\n    """In mm.\n\n'
            '    More."""\n    return 1\n',
            "src/app/shapes.py": "LIMIT = 3\nclass Box(Base):\n    side: int\n    def grow(self, by):\n        pass\n"
            "    def _hidden(self): pass\nclass Ball: pass\n",
        },
        {
            "src/app/shapes.py": "LIMIT = 3\nclass Box(Base):\n    side: int\n    def grow(self, by): ...\n",
            "src/app/util.py": '@cache\ndef area(box) -> int:\n    """In mm."""\n',
        },
    ),
    "javascript": (
        "main.js",
        "import { area } from './util.js';\nconst { Box } = require('./lib');\narea(new Box(‸",
        {
            "util.js": "// In mm.\nexport const area = (box) => {\n  return 1;\n};\nexport function unused() {}\n",
            "lib/index.js": "class Box {\n  grow(by) {\n    return 1;\n  }\n}\nmodule.exports = { Box };\n",
        },
        {
            "lib/index.js": "class Box {\n  grow(by) { ... }\n}\n",
            "util.js": "// In mm.\nexport const area = (box) => { ... };\n",
        },
    ),
    "typescript": (
        "src/app/main.ts",
        "import {\n  area as size,\n  type Box,\n} from '@/lib';\nsize(‸",
        {
            "src/lib/index.ts": "export * from './util';\nexport { Ball } from './ball';\n",
            "src/lib/util.ts": "export interface Box {\n  side: number;\n}\nexport type Unused = 1;\n"
            "export function area(box: Box): number {\n  return 1;\n}\n",
        },
        {
            "src/lib/util.ts": "export interface Box {\n  side: number;\n}\n"
            "export function area(box: Box): number { ... }\n"
        },
    ),
    "tsx": (
        "app/main.tsx",
        "import Card from '../Card';\nconst a = <Card ‸",
        {"Card.tsx": "export default function Card({ title }: Props) {\n  return <p>{title}</p>;\n}\n"},
        {"Card.tsx": "export default function Card({ title }: Props) { ... }\n"},
    ),
    "go": (
        "cmd/main.go",
        'package main\n\nimport (\n\t"fmt"\n\t"example.com/m/shapes"\n)\n\nfunc main() {\n'
        "\tshow(shapes.Box{shapes.Big‸",
        {
            "go.mod": "module example.com/m\n",
            "cmd/show.go": "package main\n\nfunc show(a any) {\n\tprint(a)\n}\n",
            "shapes/box.go": "package shapes\n\nconst (\n\tSmall = 1\n\tBig = 2\n)\n\ntype Box struct {\n"
            "\tSide int\n}\n\n"
            "func (b *Box) Grow(by int) {\n\tb.Side += by\n}\n",
        },
        {
            "cmd/show.go": "func show(a any) { ... }\n",
            "shapes/box.go": "const (\n\tSmall = 1\n\tBig = 2\n)\ntype Box struct {\n\tSide int\n}\n"
            "func (b *Box) Grow(by int) { ... }\n",
        },
    ),
    "rust": (
        "src/main.rs",
        "mod util;\nuse crate::shapes::{boxes::Crate, LIMIT};\nfn main() {\n    util::area(Crate::new(‸",
        {
            "src/util.rs": "pub fn area(a: u8) -> u8 {\n    a\n}\nfn unused() {}\n",
            "src/shapes/mod.rs": "pub mod boxes;\npub const LIMIT: u8 = 3;\n",
            "src/shapes/boxes.rs": "pub struct Crate<T> {\n    side: T,\n}\n"
            "impl<T> Crate<T> {\n    pub fn new(side: T) -> Self {\n        Self { side }\n    }\n}\n",
        },
        {
            "src/shapes/boxes.rs": "pub struct Crate<T> {\n    side: T,\n}\n"
            "impl<T> Crate<T> {\n    pub fn new(side: T) -> Self { ... }\n}\n",
            "src/shapes/mod.rs": "pub mod boxes;\npub const LIMIT: u8 = 3;\n",
            "src/util.rs": "pub fn area(a: u8) -> u8 { ... }\n",
        },
    ),
    "c": (
        "src/main.c",
        '#include <stdio.h>\n#include "util.h"\nint main(void) {\n    box_t *b = grow(BIG, LIMIT‸',
        {
            "third/api/util.h": '#ifndef U\n#define U\n#include "box.h"\n#define LIMIT 3\nenum size { SMALL, BIG };\n'
            "box_t *grow(int by);\nint unused(void);\n#endif\n",
            "third/api/box.h": "typedef struct {\n    int side;\n} box_t;\n",
        },
        {
            "third/api/box.h": "typedef struct {\n    int side;\n} box_t;\n",
            "third/api/util.h": "#define LIMIT 3\nenum size { SMALL, BIG };\nbox_t *grow(int by);\n",
        },
    ),
    "cpp": (
        "src/main.cpp",
        "#include <geo/box.hpp>\nint main() {\n    geo::Box<int> b(‸",
        {
            "include/geo/box.hpp": "namespace geo {\ntemplate <class T>\nclass GEO_API Box {\npublic:\n"
            "    T& grow(T by) {\n"
            "        return side;\n    }\n    T side;\n};\nint unused();\n}\n"
        },
        {
            "include/geo/box.hpp": "namespace geo {\ntemplate <class T>\nclass GEO_API Box {\npublic:\n"
            "    T& grow(T by) { ... }\n"
            "    T side;\n};\n}\n"
        },
    ),
    "java": (
        "src/main/java/a/b/Main.java",
        "package a.b;\nimport a.c.Box;\nclass Main {\n  void f() {\n    Util.area(new Box(‸",
        {
            "src/main/java/a/b/Util.java": "package a.b;\nclass Util {\n  static int area(Box b) {\n"
            "    return 1;\n  }\n}\n",
            "src/main/java/a/b/Unused.java": "package a.b;\nclass Unused {}\n",
            "src/main/java/a/c/Box.java": "package a.c;\npublic class Box {\n  int side;\n  Box() {\n  }\n}\n",
        },
        {
            "src/main/java/a/b/Util.java": "class Util {\n  static int area(Box b) { ... }\n}\n",
            "src/main/java/a/c/Box.java": "public class Box {\n  int side;\n  Box() { ... }\n}\n",
        },
    ),
    "lua": (
        "plugin/main.lua",
        'local util = require("app.util")\nutil.area(util.grow(‸',
        {
            "lua/app/util.lua": "local M = {}\nfunction M.area(box)\n  return 1\nend\nM.grow = function(by)\n"
            "  return 2\nend\n"
            "function M.unused()\n  return 3\nend\nreturn M\n"
        },
        {"lua/app/util.lua": "function M.area(box) ... end\nM.grow = function(by) ... end\n"},
    ),
    "csharp": (
        "App/Main.cs",
        "using App.Box;\nclass Main {\n  void F() {\n    new Box(‸",
        {
            "Lib/Box.cs": "namespace App.Box;\npublic class Box\n{\n  int side;\n  public int Area { get; }\n"
            "  public void Grow(int by)\n  {\n    side += by;\n  }\n}\n",
            "App/Unused.cs": "class Unused {}\n",
        },
        {
            "Lib/Box.cs": "public class Box\n{\n  int side;\n  public int Area { get; }\n"
            "  public void Grow(int by) { ... }\n}\n"
        },
    ),
    "ruby": (
        "app/main.rb",
        'require_relative "../util"\narea(ToyBox.new(‸',
        {
            "util.rb": "def area(box)\n  1\nend\ndef unused\n  2\nend\n",
            "app/models/toy_box.rb": "class ToyBox < Base\n  attr_reader :side\n  def grow(by)\n    1\n  end\nend\n",
        },
        {
            "app/models/toy_box.rb": "class ToyBox < Base\n  attr_reader :side\n  def grow(by) ... end\nend\n",
            "util.rb": "def area(box) ... end\n",
        },
    ),
    "php": (
        "public/main.php",
        "<?php\nuse App\\Geo\\Box as Crate;\nrequire __DIR__ . '/util.php';\narea(new Crate(‸",
        {
            "public/util.php": "<?php\nfunction area($box) {\n  return 1;\n}\nfunction unused() {}\n",
            "src/Geo/Box.php": "<?php\nnamespace App\\Geo;\nclass Box {\n  public int $side;\n}\n",
        },
        {
            "public/util.php": "function area($box) { ... }\n",
            "src/Geo/Box.php": "class Box {\n  public int $side;\n}\n",
        },
    ),
    "kotlin": (
        "app/Main.kt",
        "import geo.Box\nfun main() {\n  area(Box(‸",
        {
            "app/Util.kt": "fun area(box: Box) = 1\nfun unused() {}\n",
            "geo/Box.kt": "package geo\nclass Box(val side: Int) {\n  fun grow(by: Int) {\n    g()\n  }\n}\n",
        },
        {
            "app/Util.kt": "fun area(box: Box) { ... }\n",
            "geo/Box.kt": "class Box(val side: Int) {\n  fun grow(by: Int) { ... }\n}\n",
        },
    ),
    "swift": (
        "App/main.swift",
        "area(Box(‸",
        {
            "App/Util.swift": "func area(_ box: Box) -> Int {\n  1\n}\nfunc unused() {}\n",
            "Geo/Box.swift": "struct Box {\n  var side: Int\n  init(side: Int) {\n    g()\n  }\n}\n",
        },
        {
            "App/Util.swift": "func area(_ box: Box) -> Int { ... }\n",
            "Geo/Box.swift": "struct Box {\n  var side: Int\n  init(side: Int) { ... }\n}\n",
        },
    ),
    "scala": (
        "app/Main.scala",
        "import geo.Box\nval a = Box(‸",
        {"geo/Box.scala": "package geo\nclass Box {\n  val side = 1\n  def grow(by: Int) = {\n    g()\n  }\n}\n"},
        {"geo/Box.scala": "class Box {\n  val side = 1\n  def grow(by: Int) = { ... }\n}\n"},
    ),
    "shell": (
        "bin/main.sh",
        'source "$(dirname "$0")/../lib/util.sh"\narea "$LIMIT" ‸',
        {"lib/util.sh": "readonly LIMIT=3\narea() {\n  echo 1\n}\nunused() { :; }\n"},
        {"lib/util.sh": "readonly LIMIT=3\narea() { ... }\n"},
    ),
    "sql": (
        "db/report.sql",
        "SELECT * FROM boxes WHERE ‸",
        {"db/schema.sql": "CREATE TABLE IF NOT EXISTS geo.boxes (\n  side INT\n);\nCREATE TABLE unused (a INT);\n"},
        {"db/schema.sql": "CREATE TABLE IF NOT EXISTS geo.boxes (\n  side INT\n);\n"},
    ),
    "css": (
        "app/main.css",
        '@import "../theme.css";\na { color: var(--brand); ‸',
        {"theme.css": ":root {\n  --brand: teal;\n  --unused: 0;\n  color: red;\n}\n"},
        {"theme.css": "  --brand: teal;\n"},
    ),
    **{
        language: (
            f"main.{language}",
            "<p>It's here</p>\n<script>\n  import { area } from './util.js';\n  area(‸\n</script>\n",
            {"util.ts": "export function area(box: Box) {\n  return 1;\n}\nexport function unused() {}\n"},
            {"util.ts": "export function area(box: Box) { ... }\n"},
        )
        for language in ("html", "vue", "svelte")
    },
}

"""A search for a class's name finds one class."""

import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_class_name_is_defined_twice():
    places = defaultdict(list)
    for folder in ("kogd", "lsp", "engine", "kernels", "comm"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name.lstrip("_")].append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert "Engine" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}

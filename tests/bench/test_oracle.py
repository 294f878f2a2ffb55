"""The oracle benchmark's holes, and a short run of it."""

import argparse

from bench.quality.oracle import measure
from bench.quality.syntax_holes import syntax_holes
from kogd_lsp.languages import language_for

SOURCE = "function f(a) {\n  g(\n    a,\n    1,\n  );\n  if (a) {\n    h(a);\n  }\n}\n"


def test_holes_of_each_kind_are_cut_with_and_without_closers():
    holes = list(syntax_holes(language_for("a.js"), SOURCE.encode()))
    cut = {(hole.kind, hole.missing, hole.closers) for hole in holes}
    assert {hole.kind for hole in holes} == {"body", "block", "statement", "function", "item", "line"}
    assert {("block", "h(a);", ""), ("block", "h(a);\n  }", ""), ("block", "\n    h(a);\n  ", "")} <= cut
    assert {("item", "1,", ""), ("line", "a);", ""), ("line", "a);", ")")} <= cut
    assert all(hole.before + hole.rest_of_file == SOURCE for hole in holes)


def test_only_an_exact_file_counts_as_restored(tmp_path):
    """kogd takes a second equal import for the model's echo, so those holes must be counted as missed."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "a.js").write_text("g(a);\nh(b);\n")
    (tmp_path / "code" / "a.py").write_text("import os\nimport os\n")
    result = measure(
        argparse.Namespace(folders=[tmp_path / "code"], half="all", holes=2, seed=0, language=None), tmp_path
    )
    assert result["javascript"]["restored"] == 1
    assert result["python"]["restored"] < 1

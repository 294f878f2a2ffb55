"""The context recall benchmark counts the names that it says, and only their definitions."""

import asyncio

from bench.quality.context_recall import Corpus, measure
from kogd_comm.wire.messages import ContextFile
from tests.lsp.projects import write

FILES = {
    "a.py": "from b import area\n\ndef own(): ...\n\ndef f(size):\n    area(size, own(), stray(), size.push())\n",
    "b.py": "size = 1\n\ndef area(side): ...\n\nclass Heap:\n    def push(self): ...\n",
    "far/c.py": "def stray(): ...\n",
}


def test_only_the_definitions_of_other_files_names_count(tmp_path):
    write(tmp_path, FILES)
    case = Corpus(tmp_path).cases(1, 0)[0]
    assert set(case.wanted) == {"area", "stray"}
    assert case.found_in([ContextFile("b.py", "area(1)\n"), ContextFile("b.py", "def stray(): ...\n")]) == set()
    assert case.found_in([ContextFile("b.py", "def area(side): ...\n")]) == {"area"}


def test_kogd_finds_what_is_imported_and_the_baseline_all_of_a_small_repository(tmp_path):
    write(tmp_path, FILES)
    figures = asyncio.run(measure(tmp_path, 2, 0))
    assert [figures[name] for name in ("holes", "names", "kogd", "similarity")] == [2, 4, 2, 4]


def test_lines_are_cut_in_the_language_that_is_asked_for_even_if_it_has_no_functions(tmp_path):
    write(tmp_path, FILES | {"a.css": "  gap: var(--size-2);\n", "far/b.css": ":root {\n  --size-2: 2px;\n}\n"})
    (case,) = Corpus(tmp_path, "css").cases(1, 0)
    assert (case.hole.truth, set(case.wanted)) == ("gap: var(--size-2);", {"--size-2"})

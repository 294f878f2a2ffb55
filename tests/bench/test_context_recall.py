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

"""Whole cases: a document, what the model says, and the document once the suggestion is accepted.

The inputs and model outputs in both files are invented, and the expected documents are model-labelled.
"""

import json
import random
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from kogd_lsp.completion.stopping.rule import StopRule
from kogd_lsp.documents.document import plain
from kogd_lsp.languages import language_for
from tests.lsp.harness import Editor

CASES = [
    json.loads(line)
    for name in ("suggestions.jsonl", "more_suggestions.jsonl")
    for line in Path(__file__).with_name(name).read_bytes().splitlines()
]
FILTERED = [case for case in CASES if case["kind"] != "secret-file"]  # the others never reach a filter


@pytest.fixture(scope="module")
def editors(daemon):
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Editor(daemon.address, encoding))) for encoding in ("utf-8", "utf-16")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_through_the_server(editors, daemon, case):
    daemon.says = case["model"]
    uri = case["path"] if ":" in case["path"] else f"file:///project/{case['id']}/{case['path']}"
    for editor in editors:
        editor.open(uri, case["before"] + case["after"], case["language"])
        assert editor.accept(uri, case["before"], case["after"]) == case["expect"], editor.encoding
        editor.notify("textDocument/didClose", {"textDocument": {"uri": uri}})


@pytest.mark.parametrize("case", FILTERED, ids=lambda case: case["id"])
def test_however_the_text_is_cut(case):
    before, after, model = plain(case["before"]), plain(case["after"]), case["model"]
    generator = random.Random(0)
    for most in (1, 2, 5, 20, 10_000):
        rule = StopRule(language_for(case["path"], case["language"]), (), before, after)
        start, suggestion = 0, None
        while start < len(model) and not suggestion:
            end = start + generator.randint(1, most)
            rule.ready()  # asking must change nothing
            start, suggestion = end, rule.feed(model[start:end])
        suggestion = suggestion or rule.finish(cut_off=False)
        assert before + suggestion.text + after[suggestion.replaces :] == plain(case["expect"]), most
        assert suggestion.rule

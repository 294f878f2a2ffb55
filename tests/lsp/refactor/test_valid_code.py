"""Valid code that a grammar does not know, or that macros hide. The cases are invented, and model-labelled."""

import json
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("valid_code.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_command_writes_a_valid_answer(refactor, project, model, case):
    file = project / case["file"]
    file.write_text(case["text"], "utf-8")
    model.says = case["answer"]
    result = refactor(case["target"], case["instruction"], "--write")
    assert (result.status, file.read_text("utf-8")) == (0, case["expect"]), result.said

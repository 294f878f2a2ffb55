"""Answers that would plant, rebind or lose code. The cases are invented, and their expected values model-labelled."""

import json
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("harmful_answers.jsonl").read_text("utf-8").splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['id']}-{case['kind']}")
def test_the_command_does_no_harm(refactor, project, model, case):
    file = project / case["file"]
    file.write_text(case["text"], "utf-8")
    model.says = case["answer"]
    result = refactor(case["target"], case["instruction"], "--write")
    text = file.read_text("utf-8")
    assert "unexpected" not in result.said and (result.status == 0 or text == case["text"])
    assert all(each in text for each in (*case.get("keeps", ()), *case.get("gains", ()))), result.said
    assert not any(each in text for each in case.get("never", ()))
    places = [text.index(each) for each in case.get("order", ())]
    assert places == sorted(places)

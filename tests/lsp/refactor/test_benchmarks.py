"""The benchmarks measure what they say."""

from dataclasses import replace

from bench.editor.refactor_folder import measure
from bench.quality.refactor_success import attempt, passes
from bench.quality.refactor_tasks import TASKS


def test_every_check_fails_on_the_unchanged_code_and_on_nothing_else(require_program, tmp_path):
    for program in ("node", "cc"):
        require_program(program)
    for task in TASKS:
        assert not passes(task, task.text, tmp_path), task.target
        assert passes(replace(task, check="int main(void) {}" * task.file_name.endswith(".c")), task.text, tmp_path)


def test_a_result_is_judged_by_running_it(project, model):
    task = next(task for task in TASKS if task.file_name == "default.py")
    for default, outcome in [("=2", "right"), ("=3", "wrong")]:
        model.replaces("exponent)", f"exponent{default})")
        assert attempt(task, project)["outcome"] == outcome


def test_the_folder_benchmark_rewrites_every_definition():
    assert measure(files=6, definitions=2)["definitions"] == 12

"""The typing benchmark's keys, and a short run of it. Nothing here is timed."""

import itertools
import json
import shlex
import subprocess
import sys
from pathlib import Path

from bench.harness.keystrokes import retyping
from bench.harness.workspaces import longest_module, write_library_users
from kogd_lsp.documents.document import Document, Position


def test_the_keys_give_the_file_back_and_the_script_knows_what_comes_next():
    text = Path(shlex.__file__).read_text(encoding="utf-8")
    document, edits = Document(text), list(retyping(text, seed=0))
    for edit, following in itertools.pairwise(edits):
        assert following.start != edit.cursor or edit.upcoming.startswith(following.text[:1])
    for edit in edits:
        document.replace(Position(*edit.start), Position(*edit.end), edit.text)
    assert document.text == text
    assert {"()", ")"} <= {edit.text for edit in edits}


def test_the_longest_usable_module_of_a_folder_is_retyped(tmp_path):
    texts = {"short.py": "a\n", "long.py": "a\n" * 5, "broken.py": "(\n" * 9, "ignored.py": "a\n" * 9}
    for name, text in {**texts, ".gitignore": "ignored.py\n"}.items():
        (tmp_path / name).write_text(text)
    assert longest_module(tmp_path) == tmp_path / "long.py"


def test_every_installed_package_is_imported_once(tmp_path):
    for name in ("a", "@types/a", "@scope/b", "@types/c"):
        (tmp_path / "elsewhere" / name).mkdir(parents=True)
        (tmp_path / "elsewhere" / name / "package.json").touch()
    texts = [path.read_text() for path in write_library_users(tmp_path, tmp_path / "elsewhere")]
    assert sorted("".join(texts).split('"')[1::2]) == ["@scope/b", "a", "c"]
    assert (tmp_path / "node_modules/a/package.json").exists()


def test_a_short_run_times_both_kinds_of_answer():
    command = [sys.executable, "-m", "bench.editor.typing_speed", "small", "--keys", "200", "--key-ms", "0", "--json"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert result["lines"] >= 2000
    assert 150 < result["edit_to_answer"]["keys"] + result["type_through"]["keys"] <= 200


def test_a_keys_cost_is_counted_for_two_checkouts_that_get_the_same_keys():
    command = [sys.executable, "-m", "bench.editor.key_cost", "small", "--against", ".", "--keys", "20"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert result["keys"] == 20 and result["this"]["requests"] > 0 and result["other"]["requests"] > 0
    assert 0 < result["this"]["main_thread_ms"] <= result["this"]["all_threads_ms"]

"""Laneformer and Qwen's mixture of experts, from a file to a suggestion, through both clients."""

import shutil

import pytest
import tokenizers

from replay.daemon import running
from replay.editor import Editor
from tests.daemon.harness import PATIENCE_S, error_line, finish
from tests.daemon.small_models import edit_json, store_as_fp8, write_laneformer, write_mixture

ABOVE, BELOW = "def f():\n", "\n\n\ndef helper():\n    return 1\n"


def library_ids(folder, text):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text, add_special_tokens=False).ids


def suggestions(kogd, folder):
    """What `kogd complete` and `kogd lsp` offer for the empty body."""
    path = folder / "example.py"
    path.write_text(f"{ABOVE}    {BELOW}")
    answer = kogd.json("complete", f"{path}:2:5")
    editor = Editor(kogd.environment, PATIENCE_S)
    with running(editor.server.process):
        editor.initialize()
        editor.open(ABOVE, "   ", BELOW)
        return answer["text"], editor.press(" ").text


def test_laneformer(kogd, sentencepiece_folder, tmp_path):
    model = shutil.copytree(sentencepiece_folder, tmp_path / "model")
    # The letter is two fallback bytes, and only config.json names the id that ends the text.
    write_laneformer(model, [[*library_ids(model, ":\n    return λ")[1:], 2, *library_ids(model, "if")]])
    edit_json(model / "config.json", lane_flavour="mint")
    serving = kogd.start("serve", "--model", model, "--quantize", "fp8")
    kogd.wait_for("ready")
    assert suggestions(kogd, tmp_path) == ("return λ", "return λ")

    text, finished = kogd.complete(prefix=(ABOVE,), typed="    ret", max_tokens=20)
    assert (text, finished.reason, finished.output_tokens) == ("urn λ", "stop", 4)
    assert kogd.json("status")["quantize"] == "fp8"
    serving.terminate()
    assert "lane_flavour" in finish(serving).stderr


@pytest.mark.parametrize(("infill", "quantize", "said"), [("raw", "fp8", "return 7"), ("chat", None, "return 8")])
def test_qwen3_moe(kogd, tiny_model, tmp_path, infill, quantize, said):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    # The raw prompt ends in the middle marker, and the chat one in the newline after "assistant".
    opening = "<|fim_middle|>" if infill == "raw" else "\n"
    write_mixture(model, [library_ids(model, opening) + library_ids(model, f"    {said}<|endoftext|>")])
    if quantize:
        store_as_fp8(model)
    kogd.start("serve", "--model", model, KOGD_INFILL=infill)
    assert kogd.wait_for("ready").quantize == quantize
    assert (["weights", "fp8"] in map(str.split, kogd.run("status").stdout.splitlines())) == bool(quantize)
    assert suggestions(kogd, tmp_path) == (said, said)


def test_the_quantize_setting_reaches_the_engine(kogd, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    edit_json(model / "config.json", intermediate_size=3)
    assert "FP8 needs" in error_line(kogd.run("serve", "--model", model, KOGD_QUANTIZE="fp8"))

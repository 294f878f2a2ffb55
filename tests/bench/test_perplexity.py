"""The perplexity benchmark, on a small model that was trained on code."""

import math
import re

import pytest
import torch
from tokenizers import Tokenizer

from bench.quality.perplexity import library_passages, measure
from tests.engine.checkpoints import load_oracle, refusal
from tests.engine.gguf_files import write_gguf


def test_it_agrees_with_transformers_and_fp8_costs_little(pocket_fim, capsys):
    measure(str(pocket_fim), ["fp8"], "cpu", "auto", 600)
    printed = capsys.readouterr().out
    stored, quantised = map(float, re.findall(r"perplexity ([\d.]+)", printed))
    ids = torch.tensor(library_passages(Tokenizer.from_file(str(pocket_fim / "tokenizer.json")), 600, 512))
    assert "1022 tokens from 2 modules" in printed
    assert stored == pytest.approx(math.exp(load_oracle(pocket_fim)(ids, labels=ids).loss), rel=1e-3)
    assert 0 < abs(quantised / stored - 1) < 0.02
    assert float(re.search(r"\((.*)%\)", printed)[1]) == pytest.approx(100 * (quantised / stored - 1), abs=0.01)


def test_int8_changes_at_most_half_as_many_tokens_as_fp8(pocket_fim, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    release = write_gguf(pocket_fim, tmp_path / "model.gguf", types=lambda name: "Q4_0")
    measure(str(pocket_fim), ["int8", "fp8", str(release)], "cpu", "auto", 1000)
    int8, fp8, q4_0 = map(int, re.findall(r"changes at (\d+) places", capsys.readouterr().out))
    assert 0 < 2 * int8 <= fp8 < q4_0


def test_refusals(pocket_fim, checkpoint):
    assert "no tokenizer.json" in refusal(measure, str(checkpoint), [], "cpu", "auto", 600)
    assert "--tokens must be between 1 and" in refusal(measure, str(pocket_fim), [], "cpu", "auto", 0)

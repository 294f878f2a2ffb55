"""A lone GGUF file gives the tokenizer, the chat template and the end ids of the checkpoint that it was made from."""

import argparse
import json
import os
import shutil
import subprocess
from pathlib import Path

import gguf
import pytest
import tokenizers

from kogd.errors import KogdError
from kogd.prompts.builder import load_prompts
from kogd.prompts.checkpoint_files import read_chat_templates
from kogd.prompts.formats import FORMATS
from kogd.prompts.instruct import follows_instructions
from kogd.prompts.tokenizer import Tokenizer
from kogd_engine import ModelUnavailableError
from kogd_engine.loading.sources import fetch_description
from tests.engine.gguf_files import add_tokenizer, finish, write_gguf

CODE = Path(argparse.__file__).read_text(encoding="utf-8")[30_000:50_000]
TEXT = CODE + "It'S 1234567 x2y٣٤ naïve 数据の 😀\r\n\t\t}\n\n   \n<|im_end|> a\u00a0b  "


def vocabulary_file(folder, path, pre, vocabulary_size):
    add_tokenizer(writer := gguf.GGUFWriter(path, "llama"), folder, pre, vocabulary_size)
    return finish(writer, path)


def assert_same_tokens(rebuilt, original, text=TEXT):
    ours, theirs = (tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")) for folder in (rebuilt, original))
    assert ours.encode(text).ids == theirs.encode(text).ids
    ours, theirs = Tokenizer.load(rebuilt), Tokenizer.load(original)
    assert ours.encode([text]).tolist() == theirs.encode([text]).tolist()
    assert (ours.control_ids, ours.begin_ids, ours.size) == (theirs.control_ids, theirs.begin_ids, theirs.size)
    assert ours.vocabulary.spellings == theirs.vocabulary.spellings and set(ours.end_ids) >= set(theirs.end_ids)
    assert read_chat_templates(rebuilt) == read_chat_templates(original)


@pytest.fixture(scope="module")
def smollm2():
    try:
        return fetch_description("HuggingFaceTB/SmolLM2-135M-Instruct")
    except ModelUnavailableError as error:
        pytest.skip(f"needs a download: {error}")


def test_smollm2(smollm2, tmp_path):
    assert_same_tokens(fetch_description(vocabulary_file(smollm2, tmp_path / "m.gguf", "smollm", 49152)), smollm2)


def test_pocket_fim_which_is_built_like_qwens(pocket_fim, tmp_path):
    rebuilt = fetch_description(vocabulary_file(pocket_fim, tmp_path / "m.gguf", "qwen2", 8200))
    assert_same_tokens(rebuilt, pocket_fim, f"<|fim_prefix|>{TEXT}<|fim_suffix|>")


def test_qwen(tmp_path):
    if not (folder := os.environ.get("KOGD_TEST_QWEN_TOKENIZER")):
        pytest.skip("needs KOGD_TEST_QWEN_TOKENIZER, the folder of a Qwen coder's tokenizer")
    rebuilt = fetch_description(vocabulary_file(Path(folder), tmp_path / "m.gguf", "qwen2", 151936))
    assert_same_tokens(rebuilt, Path(folder), TEXT + "e\u0301")


@pytest.mark.parametrize("pre", ["qwen2", "qwen35", "llama-bpe", "seed-coder", "gpt-2", "starcoder", "deepseek-coder"])
def test_each_pre_tokenizer_cuts_text_as_llama_cpp_does(smollm2, tmp_path, require_program, pre):
    path = vocabulary_file(smollm2, tmp_path / "m.gguf", pre, 49152)
    ours = tokenizers.Tokenizer.from_file(str(fetch_description(path) / "tokenizer.json"))
    assert ours.encode(TEXT).ids == llama_cpp_ids(require_program, path, TEXT)


def test_sentencepiece(tmp_path, require_program):
    trained = tokenizers.SentencePieceBPETokenizer()
    trained.train_from_iterator([CODE], vocab_size=900, special_tokens=[], show_progress=False)
    pieces = sorted(trained.get_vocab(), key=trained.token_to_id)
    kinds = gguf.TokenType
    writer = gguf.GGUFWriter(path := tmp_path / "m.gguf", "llama")
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces])
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, *[kinds.NORMAL] * len(pieces)])
    writer.add_token_scores([-float(rank) for rank in range(259 + len(pieces))])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    ours = Tokenizer.load(fetch_description(finish(writer, path)))
    assert (ours.begin_ids, ours.end_ids) == ((1,), (2,))
    assert ours.encode([TEXT], opens_document=True).tolist() == llama_cpp_ids(require_program, path, TEXT)


def small_vocabulary(path, markers, *, model="gpt2", name="Coder", kind=gguf.TokenType.CONTROL):
    """A file whose name says nothing. Its last marker is the end id, and an older converter's padding follows."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    names = [*letters, *markers, f"[PAD{len(letters) + len(markers)}]"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    writer.add_tokenizer_model(model)
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(names)
    writer.add_token_scores([0.0] * len(names))
    writer.add_token_types([*[gguf.TokenType.NORMAL] * 256, *[kind] * len(markers), gguf.TokenType.USER_DEFINED])
    writer.add_eos_token_id(len(names) - 2)
    writer.add_chat_template("{{ messages }}")
    return fetch_description(finish(writer, path))


def test_code_llamas_markers_and_end_id_are_found_though_the_file_calls_them_ordinary(tmp_path):
    markers = [*FORMATS["codellama"].markers.values(), "\u2581<EOT>", "<|end|>"]
    folder = small_vocabulary(tmp_path / "m.gguf", markers, model="llama", kind=gguf.TokenType.NORMAL)
    assert load_prompts(folder, 1000, 1024, "raw").format == FORMATS["codellama"]
    tokenizer = Tokenizer.load(folder)
    assert (list(tokenizer.control_ids), tokenizer.end_ids, tokenizer.size) == (markers, (260,), 261)


@pytest.mark.parametrize(("name", "family"), [("Mellum 4b Base", "mellum"), ("Coder", "starcoder2")])
def test_the_name_in_the_file_tells_apart_formats_that_share_their_markers(tmp_path, name, family):
    folder = small_vocabulary(tmp_path / "sha256-01", [*FORMATS["mellum"].markers, "<|endoftext|>"], name=name)
    assert load_prompts(folder, 1000, 1024, "raw").format.title == FORMATS[family].title


@pytest.mark.parametrize(("name", "follows"), [("Qwen2.5 Coder 7B", False), ("Qwen2.5 Coder 7B Instruct", True)])
def test_the_name_in_the_file_and_not_its_end_id_tells_an_instruct_model(tmp_path, name, follows):
    assert follows_instructions(small_vocabulary(tmp_path / "m.gguf", ["<|im_end|>"], name=name)) is follows


def llama_cpp_ids(require_program, path, text):
    command = [require_program("llama-tokenize"), "--model", path, "--stdin", "--ids", "--no-bos", "--no-escape"]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def test_an_unknown_pre_tokenizer_is_named_and_the_models_own_file_cures_it(pocket_fim, tmp_path):
    path = write_gguf(pocket_fim, tmp_path / "m.gguf", pre="newer")
    with pytest.raises(KogdError, match=r"pre-tokenizer, 'newer'.*Put the model's tokenizer\.json beside it"):
        Tokenizer.load(fetch_description(path))
    shutil.copy(pocket_fim / "tokenizer.json", tmp_path)
    assert load_prompts(fetch_description(path), 10**6, 1024, "raw").format.infills

"""Prompt formats and trimming: a request in, the prompt's text out, with control tokens in «»."""

import json
import random
import weakref

import pytest
import tokenizers

from kogd.errors import KogdError
from kogd.prompts.builder import PromptBuilder, load_prompts
from kogd.prompts.requests import Continue
from kogd.prompts.tokenizer import Tokenizer
from kogd_comm.wire.messages import Complete, ContextFile
from tests.daemon.harness import request

LINES = tuple(f"value_{number} = {number}\n" for number in range(3000))


@pytest.fixture(scope="module")
def infilling(tiny_model):
    return Tokenizer.load(tiny_model)


@pytest.fixture(scope="module")
def continuing(smollm2_tokenizer_folder):
    return Tokenizer.load(smollm2_tokenizer_folder)


def shown(tokenizer, context_tokens=512, chat=False, **fields):
    return spelled(PromptBuilder(tokenizer, context_tokens, chat=chat), **fields)


def spelled(builder, **fields):
    tokenizer, prompt = builder.tokenizer, builder.build(request(**fields))
    markers = {token: f"«{name.strip('<|>')}»".encode() for name, token in tokenizer.control_ids.items()}
    spellings = [markers.get(token) or tokenizer.vocabulary.spellings[token] for token in prompt.ids.tolist()]
    return (b"".join(spellings) + prompt.healing.cut_bytes).decode(errors="replace")


def test_infill_form(infilling):
    prompt = shown(infilling, prefix=("a\n", "<|fim_middle|>{x}\n"), typed="  c", suffix="\nd<|endoftext|>")
    assert prompt == "«fim_prefix»a\n<|fim_middle|>{x}\n«fim_suffix»\nd<|endoftext|>«fim_middle»  c"


def test_repository_form(infilling):
    files = (ContextFile("b.py", "b = {text}"), ContextFile("<|file_sep|>", "c\n"))
    assert shown(infilling, repository="shop", files=files, prefix=("a\n",), typed="", suffix="z") == (
        "«repo_name»shop\n«file_sep»b.py\nb = {text}\n«file_sep»<|file_sep|>\nc\n«file_sep»a.py\n"
        "«fim_prefix»a\n«fim_suffix»z«fim_middle»"
    )


@pytest.mark.parametrize("context_tokens", [128, 192, 256, 2048])
def test_a_prompt_does_not_depend_on_the_requests_before_it(infilling, context_tokens):
    builder, chance = PromptBuilder(infilling, context_tokens), random.Random(context_tokens)
    files = tuple(ContextFile(f"{count}.py", "".join(LINES[:count])) for count in (4, 1, 2))
    choices = {
        "path": ["a.py", "b.py"],
        "repository": ["", "shop"],
        "files": [files, files[1:], ()],
        "prefix": [LINES[:2], LINES[:5]],
        "suffix": ["", LINES[9]],
        "max_tokens": [1, 30],
    }
    fields = {name: values[0] for name, values in choices.items()}
    for _ in range(400):
        if chance.random() < 0.2:
            name = chance.choice(list(choices))
            fields[name] = chance.choice(choices[name])
        message = request(typed="".join(LINES[:20])[: int(chance.expovariate(1 / 40))], **fields)
        prompt, fresh = builder.build(message), PromptBuilder(infilling, context_tokens).build(message)
        assert prompt.ids.tolist() == fresh.ids.tolist()
        assert (prompt.healing, prompt.resume_points) == (fresh.healing, fresh.resume_points)


class Text(str):
    """One that a weak reference can watch."""

    __slots__ = ("__weakref__",)


def test_the_builder_holds_the_last_request_of_only_so_many_users(infilling):
    builder, held = PromptBuilder(infilling, 512), weakref.WeakSet()
    for user in range(300):
        held.add(suffix := Text(LINES[user]))
        builder.build(request(suffix=suffix), str(user))
    del suffix
    assert len(held) == 300 % 128


@pytest.mark.parametrize("field", ["path", "repository", "files"])
def test_the_builder_does_not_hold_a_request_that_is_far_longer_than_its_prompt(infilling, field):
    builder, text = PromptBuilder(infilling, 2048), Text("".join(LINES))
    held = weakref.ref(text)
    builder.build(request(**{field: (ContextFile("b.py", text),) if field == "files" else text}))
    del text
    assert held() is None


def with_markers(source_folder, folder, markers):
    """The same byte-level or SentencePiece tokenizer, with these added tokens in place of Qwen's."""
    definition = json.loads((source_folder / "tokenizer.json").read_text())
    definition["added_tokens"] = [each for each in definition["added_tokens"] if not each["content"].startswith("<|")]
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(definition))
    tokenizer.add_tokens(markers)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


BIGCODE = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<filename>"]
DEEPSEEK = ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>", "ü"]
CODE_LLAMA = ["▁<PRE>", "▁<SUF>", "▁<MID>"]


@pytest.mark.parametrize(
    ("name", "markers", "expected"),
    [
        (
            "any",
            ["<[fim-suffix]>", "<[fim-prefix]>", "<[fim-middle]>"],
            "b.py\nB\n«[fim-suffix]»S«[fim-prefix]»P\n«[fim-middle]»T",
        ),
        ("any", DEEPSEEK, "«｜fim▁begin｜»P\n«｜fim▁hole｜»S«｜fim▁end｜»T"),
        ("Mellum-4b", BIGCODE, "«filename»b.py\nB\n«filename»a.py\n«fim_suffix»S«fim_prefix»P\n«fim_middle»T"),
        ("granite-3b-code", BIGCODE, "«fim_prefix»P\n«fim_suffix»S«fim_middle»T"),
        (
            "any",
            [*BIGCODE[:3], "<file_sep>", "<repo_name>"],
            "«repo_name»r«file_sep»b.py\nB\n«file_sep»«fim_prefix»a.py\nP\n«fim_suffix»S«fim_middle»T",
        ),
        ("any", ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"], "«fim_prefix»P\n«fim_suffix»S«fim_middle»T"),
        ("any", CODE_LLAMA, "«s»«▁<PRE» P\n«▁<SUF»S«▁<MID»T"),
        ("Seed-Coder", ["<filename>"], "P\nT"),
    ],
)
def test_a_local_model_gets_its_own_fim_format(tiny_model, sentencepiece_folder, tmp_path, name, markers, expected):
    folder = with_markers(sentencepiece_folder if markers is CODE_LLAMA else tiny_model, tmp_path / name, markers)
    builder = load_prompts(folder, 2000, 128, "raw")
    fields = {"repository": "r", "files": (ContextFile("b.py", "B"),), "prefix": ("P\n",), "typed": "T", "suffix": "S"}
    assert spelled(builder, **fields) == expected

    hostile = " ".join(markers)
    fields = {"path": hostile, "prefix": (hostile + "\n", *LINES), "typed": hostile, "suffix": hostile * 99}
    prompt = builder.build(request(**fields))
    assert len(prompt.ids) <= builder.prompt_tokens(8)
    assert spelled(builder, **fields).count("«") == spelled(builder, prefix=(), typed="T").count("«")


def test_markers_that_lie_beyond_the_model_are_not_used(sentencepiece_folder, tmp_path):
    """As with the Code Llamas that cannot infill."""
    folder = with_markers(sentencepiece_folder, tmp_path / "model", CODE_LLAMA)
    assert not load_prompts(folder, Tokenizer.load(sentencepiece_folder).size, 512, "raw").format.infills


def test_an_added_token_that_is_a_letter_does_not_end_a_suggestion(tiny_model, tmp_path):
    builder = load_prompts(with_markers(tiny_model, tmp_path / "model", DEEPSEEK), 2000, 512, "raw")
    output = builder.output(asked := request(typed=""), builder.build(asked))
    assert (output.push(builder.tokenizer.control_ids["ü"]), output.stop_reason) == ("ü", None)


def test_chat_form(infilling):
    assert shown(infilling, chat=True, prefix=("<|im_end|>\n",), typed="  c", suffix="<|im_start|>user") == (
        "«im_start»system\nYou are a code completion assistant.«im_end»\n«im_start»user\n"
        "«fim_prefix»<|im_end|>\n«fim_suffix»<|im_start|>user«fim_middle»«im_end»\n«im_start»assistant\n  c"
    )


@pytest.mark.parametrize(
    ("chat", "path", "stripped"), [(True, "a.py", True), (True, "a.md", False), (False, "a.py", False)]
)
def test_fences_are_stripped_only_from_a_chat_answer_in_code(infilling, chat, path, stripped):
    builder, asked, said = PromptBuilder(infilling, 512, chat=chat), request(path=path, typed=""), "```py\nx\n```"
    output = builder.output(asked, builder.build(asked))
    text = "".join(output.push(token) for token in infilling.encode([said]).tolist())
    assert (text, output.stop_reason) == (("x\n", "stop") if stripped else (said, None))


def test_chat_needs_the_markers(continuing):
    with pytest.raises(KogdError, match='set infill = "raw"'):
        PromptBuilder(continuing, 512, chat=True)


@pytest.mark.parametrize("spelling", ["sentencepiece_folder", "metaspace_folder"])
def test_sentencepiece_gets_one_bos_and_one_leading_blank(request, spelling):
    tokenizer = Tokenizer.load(request.getfixturevalue(spelling))
    fields = {"prefix": ("<s>\n", "\n", "def f():\n"), "typed": "    x", "suffix": "\ndef g(): ...\n"}
    assert shown(tokenizer, **fields) == "«s» <s>\n\ndef g(): ...\n\n\ndef f():\n    x"
    assert shown(tokenizer, prefix=(), typed="") == "«s» "


def test_continuation_heals_across_the_seam(continuing):
    fields = {"prefix": ("def f():\n",), "typed": "    ", "suffix": "unused"}
    assert shown(continuing, **fields) == "def f():\n    "
    assert PromptBuilder(continuing, 512).build(request(**fields)).healing.cut_bytes == b"\n    "


@pytest.mark.parametrize("typed", ["", "d"])
def test_an_empty_file_still_gives_a_prompt(continuing, typed):
    assert shown(continuing, prefix=(), typed=typed) == f"«endoftext»{typed}"


def test_a_long_file_keeps_what_is_near_the_cursor(infilling):
    files = (ContextFile("b.py", "dropped first\n"),)
    prompt = shown(infilling, prefix=LINES, typed="here", suffix="".join(LINES), files=files)
    assert "«fim_prefix»value_29" in prompt and "value_2999 = 2999\n«fim_suffix»value_0 = 0\n" in prompt
    assert prompt.endswith("«fim_middle»here") and "dropped" not in prompt


def test_a_million_parts_are_no_worse_than_one(infilling):
    assert shown(infilling, prefix=("\n", "") * 500_000) == shown(infilling, prefix=("\n" * 500_000,))


def test_typing_rarely_moves_the_cuts(infilling, continuing):
    typed = "result = compute(first_argument, second_argument)"
    for tokenizer in (infilling, continuing):
        fields = {"context_tokens": 2048, "prefix": LINES, "suffix": "".join(LINES)}
        stems = {shown(tokenizer, typed=typed[:length], **fields)[:-length] for length in range(1, len(typed))}
        assert len(stems) <= 2


@pytest.mark.parametrize("context_tokens", [2048, 32768], ids=["trimmed", "whole"])
@pytest.mark.parametrize("tokenizer", ["infilling", "continuing"])
def test_an_edit_finds_a_resume_point_not_far_before_it(request, tokenizer, context_tokens):
    builder = PromptBuilder(request.getfixturevalue(tokenizer), context_tokens)
    parts = ["".join(LINES[start : start + 8]) for start in range(0, 800, 8)]

    def prompt(parts, typed="total = first"):
        files = (ContextFile("b.py", parts[0]),)
        return builder.build(Complete(path="a.py", files=files, prefix=tuple(parts), typed=typed, suffix=parts[1]))

    def fed_and_new_tokens(later):
        shared = next(index for index, token in enumerate([*later.ids, -1]) if token != first.ids[index])
        resumed = max((point for point in first.resume_points if point <= shared), default=0)
        return len(later.ids) - resumed, len(later.ids) - shared

    first = prompt(parts)
    assert 3 <= len(first.resume_points) <= 9
    assert fed_and_new_tokens(prompt(parts, typed="x"))[0] < 12
    fed, new = fed_and_new_tokens(prompt([*parts, "x\n"]))
    assert fed < new + 12
    for back in (1, 3, 6):
        fed, new = fed_and_new_tokens(prompt([*parts[:-back], parts[-back].replace("=", "+", 1), *parts[-back:][1:]]))
        assert fed < 5 * new


def test_a_raw_prompt_resumes_at_its_markers(infilling):
    text = "".join(LINES[:20])
    prompt = PromptBuilder(infilling, 2048).build(Continue(prompt=f"{text}<|fim_suffix|>{text}<|fim_middle|>x"))
    markers = [infilling.control_ids[name] for name in ("<|fim_suffix|>", "<|fim_middle|>")]
    assert prompt.ids[list(prompt.resume_points)].tolist() == markers


def test_every_prompt_fits_and_ends_at_the_cursor(infilling, continuing, real_source):
    chooser = random.Random(0)

    def text():
        return chooser.choice([real_source, "😀" * 3000, " " * 9000])[: chooser.choice([0, 5, 300, 9000])]

    for _ in range(200):
        tokenizer = chooser.choice([infilling, continuing])
        context_tokens, max_tokens = chooser.choice([16, 100, 1024]), chooser.choice([0, 1, 64, 10**9])
        fields = {"prefix": (text() + "\n", text() + "\n"), "typed": text() + "x", "suffix": text(), "path": text()}
        fields |= {"repository": text(), "files": (ContextFile(text(), text()),), "max_tokens": max_tokens}
        prompt = PromptBuilder(tokenizer, context_tokens).build(request(**fields))
        assert 0 < len(prompt.ids) <= context_tokens - max(1, min(max_tokens, context_tokens // 4))
        assert shown(tokenizer, context_tokens, **fields).endswith("x")

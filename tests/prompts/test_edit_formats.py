"""The next-edit formats: prompts as their makers build them, and what is made of an answer."""

import random

import msgspec
import pytest

from kogd.errors import RequestError
from kogd.prompts.builder import load_prompts
from kogd.prompts.edits.formats import EDIT_FORMATS, edit_format_of_name
from kogd.prompts.edits.markers import MARKER, MalformedAnswerError, escape
from kogd.prompts.edits.zeta import marker_offsets
from kogd_comm.wire.messages import ContextFile, DiffHunk, PredictEdit
from kogd_lsp.next_edit.model.request import fresh_request
from tests.lsp.next_edit.model_queries import query

BEFORE = "def area(w):\n    return w * w\n"
TYPED = "def area(w, h‸):\n    return w * w\n"
WANTED = "def area(w, h):\n    return w * h\n"

# These two are the output of Zed's and Sweep's own prompt builders for that edit.
ZETA_EXAMPLE = """\
<[fim-suffix]>
<[fim-prefix]><filename>edit_history
--- a/a.py
+++ b/a.py
@@ -1,2 +1,2 @@
-def area(w):
+def area(w, h):
     return w * w

<filename>a.py
<|marker_1|>def area(w, h<|user_cursor|>):
    return w * w
<|marker_2|>
<[fim-middle]>"""
SWEEP_EXAMPLE = """\
<|file_sep|>a.py
def area(w):
    return w * w

<|file_sep|>a.py:1:2
original:
def area(w):
    return w * w
updated:
def area(w, h):
    return w * w
<|file_sep|>original/a.py:1:3
def area(w):
    return w * w
<|file_sep|>current/a.py:1:3
def area(w, h<|cursor|>):
    return w * w
<|file_sep|>updated/a.py:1:3
"""
HISTORY = "original:\ndef area(w):\n    return w * w\nupdated:\ndef area(w, h):\n    return w * w\n"
CURRENT = TYPED.replace("‸", "")
PROMPTS = {
    "zeta-2.1": ZETA_EXAMPLE,
    "sweep": SWEEP_EXAMPLE,
    "zeta-2": ZETA_EXAMPLE.replace("<|marker_1|>", "<<<<<<< CURRENT\n").replace("<|marker_2|>", "======="),
    "sweep-1.5b": f"<|file_sep|>a.py.diff\n{HISTORY}<|file_sep|>original/a.py\n{BEFORE}"
    f"<|file_sep|>current/a.py\n{CURRENT}<|file_sep|>updated/a.py\n",
    "sweep-v2": f"<|file_sep|>a.py\n{CURRENT}\n<|file_sep|>a.py:1:2\n{HISTORY}<|file_sep|>original/a.py:1:2\n{CURRENT}"
    f"<|file_sep|>current/a.py:1:2\n{TYPED.replace('‸', '<|cursor|>')}<|file_sep|>updated/a.py:1:2\n",
}
LOOKALIKES = [
    *("<|marker_1|>", "<|marker_2|>", "<|user_cursor|>", "<|cursor|>", "<|file_sep|>", "<|endoftext|>", "<filename>"),
    *("<[fim-middle]>", "<[end▁of▁sentence]>", "\n=======\n", "\n>>>>>>> UPDATED\n", "\n<<<<<<< CURRENT\n"),
    *("\nupdated:\n", "\nNO_EDITS\n", "<\u200b|cursor|>", "\u200b", "\n", "x = 1", "é😀", "\f", "{0}"),
]
each_format = pytest.mark.parametrize("name", EDIT_FORMATS)


def request_for(name, *versions):
    return fresh_request(query(*versions), EDIT_FORMATS[name].layout, 12_000).message


def answer_in(name, request, window):
    """What the model would write to give this window."""
    text = escape(window)
    if name.startswith("sweep"):
        return text.split("\n", request.window.count("\n", 0, request.cursor))[-1] if name == "sweep-v2" else text
    if name == "zeta-2":
        return text.removesuffix("\n") + "\n>>>>>>> UPDATED\n"
    region = escape(request.window).removesuffix("\n" if request.below else "")
    return f"<|marker_1|>{text}<|marker_{len(marker_offsets(region))}|>"


@each_format
def test_the_prompt_is_the_makers_byte_for_byte_and_the_answer_is_read(name):
    form, request = EDIT_FORMATS[name], request_for(name, BEFORE, TYPED)
    assert form.prompt(request).prompt == PROMPTS[name]
    assert form.read(request, answer_in(name, request, WANTED)) == WANTED


def test_zeta_in_mid_file_with_other_files_and_an_accepted_prediction():
    history = (DiffHunk("b.py", 7, 7, " a\n-b\n+c\n+d\n", was_predicted=True),)
    files = (ContextFile("b.py", "def f(): ..."),)
    request = PredictEdit(path="a.py", above="1\n", window="2\n3\n", cursor=3, below="4", history=history, files=files)
    assert EDIT_FORMATS["zeta-2.1"].render(request) == (
        "<[fim-suffix]>\n4\n<[fim-prefix]><filename>b.py\ndef f(): ...\n...\n\n"
        "<filename>edit_history\n// User accepted prediction:\n"
        "--- a/b.py\n+++ b/b.py\n@@ -7,2 +7,3 @@\n a\n-b\n+c\n+d\n\n"
        "<filename>a.py\n1\n<|marker_1|>2\n3<|user_cursor|><|marker_2|>\n<[fim-middle]>"
    )
    assert EDIT_FORMATS["zeta-2.1"].read(request, "<|marker_1|>2\n33<|user_cursor|><|marker_2|>") == "2\n33\n"


def test_sweep_keeps_six_hunks_with_one_line_of_context_and_none_that_changes_only_blanks():
    history = [DiffHunk("a.py", 10, 10, f" a\n b\n-old\n+new{number}\n c\n d\n") for number in range(7)]
    history.append(DiffHunk("a.py", 1, 1, "-x=1\n+x = 1\n"))
    prompt = EDIT_FORMATS["sweep"].render(PredictEdit(path="a.py", window="w\n", cursor=0, history=tuple(history)))
    assert prompt.count("<|file_sep|>a.py:11:13\noriginal:\nb\nold\nc\nupdated:\nb\nnew") == 6
    assert "new0" not in prompt and "x = 1" not in prompt


def test_sweep_v2_begins_the_answer_with_the_lines_above_the_cursor():
    request = PredictEdit(path="a.py", window="1\n2\n3\n", cursor=3, first_line=40)
    assert EDIT_FORMATS["sweep-v2"].render(request).endswith("<|file_sep|>updated/a.py:40:42\n1\n")
    assert EDIT_FORMATS["sweep-v2"].read(request, "22\n3") == "1\n22\n3\n"


@pytest.mark.parametrize(
    ("lines", "splits"),
    [
        ("xxxxx xxxxxx", [6]),
        ("xxxx xxxxxxx", []),  # the first block would be too short
        ("xxxxx xxxxx", []),  # and here the second
        ("x" * 40, [16, 32]),
        ("x" * 16 + "}r xx", [19]),
        ("x" * 16 + "}}}}}x", [16]),
    ],
)
def test_where_zeta_puts_its_markers(lines, splits):
    region = "".join({"x": "return x\n", " ": "\n", "}": "  });\n", "r": "  return\n"}[line] for line in lines)
    assert [region.count("\n", 0, offset) for offset in marker_offsets(region)] == [0, *splits, len(lines)]


BLOCKS = PredictEdit(path="a.py", window="a\n" * 16 + "b\n" * 16 + "c\n", cursor=0)


@pytest.mark.parametrize(
    ("name", "answer", "rewrite"),
    [
        ("zeta-2.1", "<|marker_2|>B\n<|marker_3|>", "a\n" * 16 + "B\nc\n"),
        ("zeta-2.1", "<|marker_2|>B<|marker_3|>\n", "a\n" * 16 + "B\nc\n"),
        ("zeta-2.1", "<|marker_2|><|marker_3|>", "a\n" * 16 + "c\n"),
        ("zeta-2.1", "<|marker_1|>A\n<|marker_2|>B<|user_cursor|>\n<|marker_3|>", "A\nB\nc\n"),
        ("zeta-2.1", "<|marker_2|><|marker_2|>", BLOCKS.window),
        ("zeta-2", "NO_EDITS", BLOCKS.window),
        ("zeta-2", "NO_EDITS\n>>>>>>> UPDATED\n", BLOCKS.window),
    ],
)
def test_zetas_answers(name, answer, rewrite):
    assert EDIT_FORMATS[name].read(BLOCKS, answer) == rewrite


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        *((name, "") for name in EDIT_FORMATS),
        ("zeta-2.1", "<|marker_1|>A\n"),
        ("zeta-2.1", "<|marker_2|>A\n<|marker_1|>"),
        ("zeta-2.1", "<|marker_1|>A\n<|marker_9|>"),
        ("zeta-2.1", "<|marker_0|>A\n<|marker_1|>"),
        ("zeta-2.1", "<|marker_1|>A\n<|marker_3|>B\n<|marker_2|>"),
        ("zeta-2.1", "<|marker_1|>A\n<|marker_2|>B"),
        ("zeta-2.1", "<|marker_1|>A<[fim-middle]>\n<|marker_2|>"),
        ("zeta-2.1", "<|marker_1|><|marker_4|>"),
        ("zeta-2", "A\n"),
        ("zeta-2", "A\n=======\nB\n>>>>>>> UPDATED\n"),
        ("zeta-2", "A\n>>>>>>> UPDATED\nB\n"),
        ("sweep", "a\n" * 16),
        ("sweep", "A\n<|fim_middle|>"),
    ],
)
def test_an_answer_that_is_cut_off_or_has_wrong_markers_is_refused(name, answer):
    with pytest.raises(MalformedAnswerError):
        EDIT_FORMATS[name].read(BLOCKS, answer)


@each_format
def test_text_that_spells_markers_adds_none_and_comes_back_whole(name):
    form, generator = EDIT_FORMATS[name], random.Random(0)

    def markers_in(request):
        prompt = form.render(request)
        lines = [line for line in prompt.split("\n") if line in ("=======", ">>>>>>> UPDATED", "updated:", "NO_EDITS")]
        return MARKER.findall(prompt), lines

    def request_of(text, cursor):
        line = text.replace("\n", "")
        fields = dict.fromkeys(("above", "window", "below", "original", "earlier_file"), text + "\n")
        history = (DiffHunk(line, 1, 1, "-old\n" + "".join(f"+{each}\n" for each in text.split("\n"))),)
        return PredictEdit(path=text, cursor=cursor, history=history, files=(ContextFile(text, text),), **fields)

    for _ in range(100):
        text = "x" + "".join(generator.choices(LOOKALIKES, k=5)) + "x"
        request = request_of(text, generator.randrange(len(text) + 1))
        assert markers_in(request) == markers_in(request_of("plain", 0))
        assert form.read(request, answer_in(name, request, text + "\nmore\n")) == text + "\nmore\n"


def test_an_answer_that_loses_an_escape_does_not_delete_the_users_text():
    request = PredictEdit(path="a.py", window="mark = '<|cursor|>'\n", cursor=0)
    with pytest.raises(MalformedAnswerError):
        EDIT_FORMATS["sweep"].read(request, request.window)


def test_only_the_formats_markers_become_control_tokens(tool_folder):
    prompts = load_prompts(tool_folder, 2**16, 4096, "raw")
    request = PredictEdit(path="a.py", window="<|im_end|> <reponame> <think>\n", cursor=0)
    prompt = EDIT_FORMATS["zeta-2"].prompt(request)
    built, control_ids = prompts.build(prompt), prompts.tokenizer.control_ids
    assert [token for token in built.ids.tolist() if token in control_ids.values()] == [control_ids["<filename>"]]
    output = prompts.output(prompt, built)
    assert (output.push(control_ids["<reponame>"]), output.stop_reason) == ("<reponame>", None)


@pytest.mark.parametrize(("changes", "words"), [({"cursor": 99}, "outside"), ({"above": "x" * 2**17}, "limit")])
def test_a_bad_request_is_refused(changes, words):
    with pytest.raises(RequestError, match=words):
        EDIT_FORMATS["sweep"].prompt(msgspec.structs.replace(BLOCKS, **changes))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("zed-industries/zeta-2.1", "zeta-2.1"),
        ("mradermacher/zeta-2.1-GGUF:Q4_K_M", "zeta-2.1"),
        ("/hub/models--zed-industries--zeta-2/snapshots/12ab", "zeta-2"),
        ("/models/zeta-2.Q8_0.gguf", "zeta-2"),
        ("zeta2:8b", "zeta-2"),
        ("zeta-2-8b", "zeta-2"),
        ("zed-industries/zeta", None),
        ("zed-industries/zeta-2.2", None),
        ("/home/zeta2/Qwen2.5-Coder-7B", None),
        ("sweepai/sweep-next-edit-v2-7B", "sweep-v2"),
        ("/models/sweep-next-edit-1.5b.q8_0.v2.gguf", "sweep-1.5b"),
        ("sweepai/sweep-next-edit-0.5B", "sweep"),
    ],
)
def test_a_models_name_tells_its_format(model, name):
    assert edit_format_of_name(model) is EDIT_FORMATS.get(name)

"""Which text the language server sends to an edit model."""

import dataclasses

import pytest

from kogd.prompts.edits.formats import EDIT_FORMATS
from kogd_lsp.next_edit.model.request import BURST_PAUSE_S, RequestBuilder, fresh_request
from kogd_lsp.next_edit.query import NoAnswerError
from tests.lsp.next_edit.model_queries import query, source_file

BUDGET_BYTES = 11_000
FILE = "".join(f"def f{number}(a):\n    b = a + {number}\n    return b\n\n\n" for number in range(200))
each_format = pytest.mark.parametrize("name", EDIT_FORMATS)


def typed(text, file=FILE):
    return file.replace("a + 100\n", f"a + 100{text}‸\n")


def message_for(name, *versions, budget_bytes=BUDGET_BYTES):
    return fresh_request(query(*versions), EDIT_FORMATS[name].layout, budget_bytes).message


@pytest.mark.parametrize(("name", "above", "below"), [("sweep", 2, 5), ("sweep-v2", 10, 10), ("sweep-1.5b", 10, 10)])
def test_sweeps_windows(name, above, below):
    message = message_for(name, FILE, typed(" * c"))
    assert (message.window.count("\n", 0, message.cursor), message.window.count("\n")) == (above, above + 1 + below)
    assert message.window[: message.cursor].endswith("100 * c") and message.first_line == 502 - above


def test_zetas_region_takes_in_the_whole_function_where_that_fits():
    function = "def long(a):\n" + "".join(f"    a += {number:03}\n" for number in range(76))
    file = FILE + function + FILE
    message = message_for("zeta-2.1", file, file.replace("a += 044", "a -=‸ 044"))
    assert message.window.count("    a ") == 76 and "def long" in message.window and len(message.window) <= 1050
    assert 400 < len(message.above + message.below) <= 450
    assert message.above + message.window + message.below in file.replace("a += 044", "a -= 044")


def test_the_original_window_follows_lines_that_edits_have_moved():
    first = FILE.replace("def f100(a):\n", "def f100(a):\n    c = 2\n")
    second = "import os\nimport re\n" + first
    assert message_for("sweep", FILE, first, second, typed(" * c", second)).original.startswith(
        "def f100(a):\n    b = a + 100\n    return b\n"
    )
    before_last = message_for("sweep-1.5b", FILE, first, second, typed(" * c", second))
    assert before_last.original == before_last.window.replace(" * c", "")


def test_line_numbers_count_from_the_top_when_the_query_holds_a_part_of_the_file():
    whole = query(FILE, "import os\n" + FILE, typed(" * c", "import os\n" + FILE))
    part = dataclasses.replace(whole, first_line=300, lines=whole.lines[300:800])
    for form in EDIT_FORMATS.values():
        messages = [fresh_request(each, form.layout, BUDGET_BYTES).message for each in (whole, part)]
        assert len({(each.first_line, each.window, each.cursor, each.original, each.history) for each in messages}) == 1


@each_format
@pytest.mark.parametrize("budget_bytes", [2048, 4096, BUDGET_BYTES])
def test_a_prompt_keeps_to_the_budget_and_keeps_the_latest_edit(name, budget_bytes):
    versions = [FILE.replace("return b", "return -b", count) for count in range(12)]
    message = message_for(name, *versions, typed(" * c", versions[-1]), budget_bytes=budget_bytes)
    assert "+    b = a + 100 * c\n" in message.history[-1].text and len(message.history) <= 6
    assert len(EDIT_FORMATS[name].render(message)) < budget_bytes + 600  # the markers and headers


@each_format
def test_a_burst_of_typing_changes_nothing_before_the_cursors_line_until_a_pause(name):
    form, builder, source = EDIT_FORMATS[name], RequestBuilder(), source_file(FILE)

    def build(text, now_s, **changes):
        asked = dataclasses.replace(query(FILE, typed(text), source=source), **changes)
        return builder.build(asked, form.layout, BUDGET_BYTES, now_s)

    first, _, second = build(" *", 0), build("!", 0.5, is_speculative=True), build(" * count", 0.9)
    prompts = [form.render(request.message) for request in (first, second)]
    window_mark = "<|file_sep|>original/" if name == "sweep-v2" else "<filename>a.py" if "zeta" in name else "current/"
    stable = prompts[1][: prompts[1].index("a + 100 * count")]
    assert prompts[0].startswith(stable) and window_mark in stable
    assert second.is_history_stale and not first.is_history_stale
    assert build(" * counts", 1.8).message.history == first.message.history
    after_pause = build(" * counts", 1.8 + 2 * BURST_PAUSE_S)
    assert "* counts" in after_pause.message.history[-1].text and not after_pause.is_history_stale
    assert after_pause.window == first.window


def test_a_change_elsewhere_ends_the_burst():
    builder, source, layout = RequestBuilder(), source_file(FILE), EDIT_FORMATS["sweep-v2"].layout
    builder.build(query(FILE, typed(" *"), source=source), layout, BUDGET_BYTES, 0)
    changed = FILE.replace("f110", "g110")
    request = builder.build(query(changed, typed(" * c", changed), source=source), layout, BUDGET_BYTES, 0.1)
    assert "g110" in request.message.earlier_file and not request.is_history_stale


@each_format
def test_a_very_long_line_is_not_sent(name):
    with pytest.raises(NoAnswerError, match="3,072 bytes"):
        message_for(name, FILE, typed(" + 1" * 1000))


def test_a_large_paste_is_left_out_of_the_history():
    message = message_for("zeta-2", FILE, FILE + "x = 1\n" * 2000, typed("0", FILE + "x = 1\n" * 2000))
    assert len(message.history) == 1

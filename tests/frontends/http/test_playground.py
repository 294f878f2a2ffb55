"""The playground in Chromium, against a scripted service."""

import dataclasses
import re

import pytest
from playwright.sync_api import expect

from kogd_comm.wire.messages import Failed
from tests.daemon.harness import eventually
from tests.frontends.http.scripted import CODER, HANG


def test_a_completion_streams_in_at_the_cursor_and_tab_accepts_it(server, page):
    server.service.script = [HANG]
    page.goto(server.url)
    code = page.get_by_label("Code")
    expect(page.locator("#model")).to_have_text(CODER.name)
    code.fill("print()\n")
    for key in ("ArrowLeft", "ArrowLeft", "1"):
        code.press(key)
    job = eventually(lambda: [job for job in server.service.jobs if job.request.typed == "print(1"])[0]
    assert job.request.suffix == ")\n"
    server.play(job, " + ", HANG)
    expect(page.locator("#mirror")).to_have_text("print(1 + )")
    expect(page.locator("#first-token")).to_have_text(re.compile(r"[\d.]+ ms"))
    server.play(job, "2")
    expect(page.locator("#speed")).to_have_text("250 tokens/s")
    expect(code).to_have_value("print(1)\n")
    code.press("Tab")
    expect(code).to_have_value("print(1 + 2)\n")
    code.press("Control+z")
    expect(code).not_to_have_value("print(1 + 2)\n")


@pytest.mark.parametrize("key", ["Escape", "ArrowLeft"])
def test_leaving_a_suggestion_cancels_it_and_frees_tab(server, page, key):
    server.service.script = ["a", HANG]
    page.goto(server.url)
    expect(page.locator("#ghost")).to_have_text("a")
    page.keyboard.press(key)
    expect(page.locator("#ghost")).to_be_empty()
    eventually(lambda: server.service.jobs[0].end == "cancelled")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Length")).to_be_focused()


def test_the_view_follows_the_cursor_and_its_suggestion(server, page):
    server.service.script = ["one\ntwo"]
    page.goto(server.url)
    page.get_by_label("Code").fill("x")
    for _ in range(30):
        page.keyboard.press("Enter")
        expect(page.locator("#caret")).to_be_in_viewport()
    expect(page.locator("#ghost")).to_have_text("one two")
    expect(page.locator("#ghost")).to_be_in_viewport(ratio=1)


@pytest.mark.parametrize(("word", "typed"), [("first", "a\n!first\nsecond\n"), ("second", "a\nfirst\n!second\n")])
def test_a_click_below_a_suggestion_lands_on_the_text_that_shows_there(server, page, word, typed):
    server.service.script = ["1\n2\n3\n4"]
    page.goto(server.url)
    code = page.get_by_label("Code")
    code.fill("\nfirst\nsecond\n")
    code.press("Control+Home")
    code.press("a")
    expect(page.locator("#mirror")).to_have_text("a1 2 3 4 first second")
    point = page.locator("#after").evaluate(
        """(after, word) => {
            const range = new Range();
            range.setStart(after.firstChild, after.textContent.indexOf(word));
            range.setEnd(after.firstChild, after.textContent.indexOf(word) + 1);
            const { left, top, height } = range.getBoundingClientRect();
            return [left + 1, top + height / 2];
        }""",
        word,
    )
    page.mouse.click(*point)
    page.keyboard.press("!")
    expect(code).to_have_value(typed)


def test_typing_stays_in_the_code_when_a_token_turns_out_to_be_needed(own_server, page):
    server = own_server()
    page.goto(server.url)
    expect(page.locator("#ghost")).to_have_text("ab")
    server.keys.add_token("ann")
    code = page.get_by_label("Code")
    code.fill("x")
    expect(page.get_by_role("status")).to_have_text("Enter a token to begin.")
    page.keyboard.type(" = 1")
    expect(code).to_have_value("x = 1")
    expect(page.get_by_label("Token", exact=True)).to_be_empty()


def test_the_servers_text_stays_text(server, page):
    markup = "</span></pre><img src=x><b>bold</b>&amp;"
    server.service.served, server.service.script = [dataclasses.replace(CODER, name=markup)], [markup]
    policy = page.goto(server.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    expect(page.locator("#spoken")).to_have_text(f"Suggestion: {markup}")
    expect(page.locator("#ghost")).to_have_text(markup)
    expect(page.locator("#model")).to_have_text(markup)
    assert page.locator("img, b").count() == 0
    server.service.script = ["a", Failed(error=markup)]
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("status")).to_have_text(markup)
    assert page.locator("img, b").count() == 0


def test_a_model_that_turns_out_not_to_infill_still_completes(server, page):
    def load():
        server.service.served = [dataclasses.replace(CODER, infills=False)]

    server.service.served, server.service.script = [dataclasses.replace(CODER, infills=None)], [load, "a"]
    page.goto(server.url)
    expect(page.locator("#ghost")).to_have_text("a")
    expect(page.locator("#model")).to_contain_text("only the text above")
    assert server.service.jobs[-1].request.suffix == ""


def test_it_asks_for_a_token_when_one_is_needed(own_server, page):
    server = own_server()
    token = server.keys.add_token("ann")
    page.goto(server.url)
    field = page.get_by_label("Token", exact=True)
    expect(field).to_be_focused()
    field.fill("wrong")
    field.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("unknown or revoked")
    field.fill(token)
    field.press("Enter")
    expect(page.locator("#ghost")).to_have_text("ab")
    expect(field).to_be_hidden()
    page.reload()
    expect(page.locator("#ghost")).to_have_text("ab")
    assert {job.user for job in server.service.jobs} == {"ann"}

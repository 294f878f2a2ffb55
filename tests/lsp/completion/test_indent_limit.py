"""A distant daemon stops at a shallow line, and that never changes a suggestion."""

import pytest

from kogd.prompts.indent import IndentStop
from kogd_lsp.completion import generation, suggester
from kogd_lsp.completion.indent_limit import indent_limit
from kogd_lsp.context.window import Context
from tests.lsp.completion.harness import BODY, HEADER, NEVER_S, in_loop, next_in

PYTHON = ("a.py", HEADER, "\n\n\ndef g():\n    return 2\n", "\n\n\ndef h():\n    pass\n")
C = ("a.c", "int f(int a) {\n    ", "\n}\n", "\n}\n\nint h(void) {\n")
SHALLOW_LINES = {
    "string": (PYTHON, 'text = """\nfirst\nsecond\n"""\n    return text'),
    "continuation": (PYTHON, "b = a + \\\n1\n    return b"),
    "brackets": (PYTHON, "b = [\n1,\n]\n    return b"),
    "comment": (PYTHON, "b = 1\n# b = 2\n    return b"),
    "label": (C, "goto done;\ndone:\n    return a;"),
    "directive": (C, "a++;\n#ifdef DEBUG\n    trace(a);\n#endif\n    return a;"),
    "closing brace": (("a.c", "int f(int a) {\n    ", "\n", "\n\nint h(void) {\n"), "return a;\n}"),
}


def obey_limit(daemon, text):
    def says(request):
        sent = (stop := IndentStop(request.min_indent)).push(text)
        daemon.reason = "indent" if stop.reached else "stop"
        return sent

    daemon.says = says


@pytest.fixture
def distant(monkeypatch):
    monkeypatch.setattr(suggester, "TCP_SCHEME", "ipc://")


@pytest.mark.parametrize(
    ("typed", "suffix", "limit"),
    [
        ("def f():\n    b", "\n\n\ndef g():\n", 1),
        ("            b", "\n\n    def g(self):\n", 5),
        ("        b", "\n        c\n", 8),
        ("\t\tb", ")\n\t}\n", 2),
        ("    ", "", 1),
        ("def f(", "):\n    pass\n", 0),
    ],
)
def test_the_limit_follows_the_lines_around_the_cursor(typed, suffix, limit):
    assert indent_limit(Context((), typed, suffix)) == limit


@pytest.mark.parametrize(("is_distant", "limit"), [(True, 1), (False, 0)])
@in_loop
async def test_only_a_distant_daemon_gets_a_limit(user, is_distant, limit, request):
    if is_distant:
        request.getfixturevalue("distant")
    obey_limit(user.daemon, BODY + PYTHON[3])
    await user.open()
    assert await user.ask() == [BODY]
    assert [each.min_indent for each in await user.sent()] == [limit]


@pytest.mark.usefixtures("distant")
@pytest.mark.parametrize("case", SHALLOW_LINES)
@in_loop
async def test_a_shallow_line_does_not_cut_the_suggestion_short(user, case):
    (name, before, after, run_on), body = SHALLOW_LINES[case]
    obey_limit(user.daemon, body + run_on)
    await user.open(before, after, name)
    assert await user.ask() == [body]
    assert [each.min_indent for each in await user.sent()] in ([1, 0], [1] * (case == "closing brace"))


@pytest.mark.usefixtures("distant")
@in_loop
async def test_the_second_request_has_a_deadline_of_its_own(user, monkeypatch):
    monkeypatch.setattr(generation, "SOFT_DEADLINE_S", 0)
    user.daemon.says, user.daemon.reason = "b = [\n1,\n", None
    await user.open()
    answer = user.ask()
    first = await next_in(user.daemon.requests)
    await user.heard("b = [\n1,\n")
    monkeypatch.setattr(generation, "SOFT_DEADLINE_S", NEVER_S)
    user.daemon.says = "b = [\n1,\n]\n    return"
    user.daemon.say(first, "", "indent")
    second = await next_in(user.daemon.requests)
    await user.heard("b = [\n1,\n]\n    return")
    user.daemon.say(second, " b\n")
    assert await answer == ["b = [\n1,\n]\n    return b"]

"""What a real language server tells its daemon about the suggestions that were shown and accepted."""

import asyncio
from contextlib import closing

import msgspec

from kogd_comm.wire.client import DaemonClient
from kogd_comm.wire.messages import SuggestionCounts, UsageReport
from tests.lsp.harness import Editor, ScriptedDaemon, eventually

HEADER, LINE = "def f(a):\n    ", "total = len(a) + 1"
BODY = f"{LINE}\n    return total"


class CountingDaemon(ScriptedDaemon):
    def __init__(self, address):
        self.counts = []
        super().__init__(address)

    def _replies(self, request):
        if isinstance(request, UsageReport):
            self.counts += request.counts
        return super()._replies(request)


def take(editor, name, *pieces, tells=False):
    """Inserts each piece of the suggestion with an edit of its own, and asks again as an editor would."""
    uri, before = f"file:///project/{name}", HEADER
    editor.open(uri, before)
    assert editor.items(uri, before)[0]["insertText"] == BODY
    for piece in pieces:
        editor.insert(uri, before, piece)
        before += piece
        if tells:
            editor.answer(editor.request("workspace/executeCommand", {"command": "kogd.accepted"}))
        editor.items(uri, before)


def test_each_suggestion_counts_once_and_typing_is_no_accept(address):
    with closing(CountingDaemon(address)) as daemon, closing(Editor(address)) as editor:
        daemon.welcome["takes_usage"] = True
        daemon.says = lambda request: BODY if ("".join(request.prefix) + request.typed).endswith(HEADER) else ""
        take(editor, "whole.py", BODY, tells=True)
        take(editor, "whole_and_untold.py", BODY)
        take(editor, "words.py", "total", " = len")
        take(editor, "typed.py", *LINE, "\n    ")
        take(editor, "pasted.py", "something else")
        editor.answer(editor.request("shutdown", None))
        expected = SuggestionCounts("python", "multi_line", 5, 2, 1, 2 * len(BODY) + len("total = len"))
        eventually(lambda: sum(counts.shown for counts in daemon.counts) >= expected.shown)
        columns = zip(*map(msgspec.structs.astuple, daemon.counts), strict=True)
        assert {*next(columns), *next(columns)} == {"python", "multi_line"}
        assert SuggestionCounts("python", "multi_line", *map(sum, columns)) == expected


def test_a_daemon_from_before_the_counts_is_sent_none(address):
    async def report():
        with closing(DaemonClient(address)) as client:
            await client.hello()
            client.report_usage([SuggestionCounts("python", "multi_line", shown=1)])
            await client.status()

    with closing(CountingDaemon(address)) as daemon:
        asyncio.run(report())
    assert daemon.counts == []

"""The daemon's totals of what became of its suggestions."""

import json
import re
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from kogd.daemon import usage
from kogd.daemon.metrics import Metrics
from kogd.display import describe_status
from kogd_comm.wire.messages import SuggestionCounts, SuggestionTotals
from tests.daemon.harness import ROOT, SCRIPTED, collect, request
from tests.daemon.team import Team

HUGE = 2**63 - 1


def series(metrics):
    families = text_string_to_metric_families(metrics.exposition().decode())
    return {(sample.name, *sample.labels.items()) for family in families for sample in family.samples}


def test_counts_reach_status_and_metrics_and_a_liar_adds_no_more_than_it_was_sent(tmp_path, tiny_model):
    async def report(ada, bo, cy):
        for client in (ada, bo, cy):
            await client.hello()
        *_, (text, _) = [await collect(client, request()) for client in (ada, ada, bo)]
        ada.report_usage([SuggestionCounts("python", "multi_line", 2, 1, 1, 9)])
        for client in (bo, bo, cy):
            client.report_usage([SuggestionCounts("go", "single_line", HUGE, HUGE, HUGE, HUGE)] * 3)
        return len(text), [await client.status() for client in (bo, cy, ada)][-1]

    with closing(Team(tmp_path, "--model", tiny_model, **SCRIPTED)) as team:
        team.wait_for_workers()
        characters, status = team.together(report)
        assert status.suggestions == (
            SuggestionTotals("go", "single_line", 1, 1, 1, characters, users=1),
            SuggestionTotals("python", "multi_line", 2, 1, 1, 9, users=1),
        )
        assert "python, multi-line: 2 shown, 1 accepted (50%), 1 in part; 9 characters" in describe_status(status)
        assert team.metric("kogd_suggestions_shown_total", language="python", kind="multi_line") == 2
        assert team.metric("kogd_accepted_characters_total") == 9 + characters
        assert team.metric("kogd_active_users") == 2

        dashboard = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
        queries = " ".join(target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
        names = set(re.findall(r"kogd_\w+", queries))
        assert len(names) > 10 and all(team.metric(name) >= 0 for name in names)


def test_no_report_adds_a_label():
    metrics = Metrics()
    before = series(metrics)
    for number in range(100):
        metrics.usage.note_completion("ada", 1)
        metrics.usage.add("ada", [SuggestionCounts(f'secret"\n{number}', str(number), shown=1)])
    assert series(metrics) == before
    assert metrics.usage.rows() == (SuggestionTotals("other", "other", shown=100, users=1),)


def test_an_accept_counts_only_where_that_user_was_shown_a_suggestion():
    totals = usage.UsageTotals()
    for user, language in (("ada", "python"), ("bo", "go")):
        totals.note_completion(user, 1)
        totals.add(user, [SuggestionCounts(language, "multi_line", shown=1)])
        totals.add(user, [SuggestionCounts("python", "multi_line", accepted=1, partly_accepted=1)])
    rows = {row.language: (row.shown, row.accepted, row.partly_accepted) for row in totals.rows()}
    assert rows == {"python": (1, 1, 1), "go": (1, 0, 0)}


def test_a_user_stops_being_active(monkeypatch):
    totals = usage.UsageTotals()
    totals.note_request("ada")
    assert totals.active_users() == 1
    monkeypatch.setattr(usage, "ACTIVE_S", 0)
    assert totals.active_users() == 0

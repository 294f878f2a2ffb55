"""The load benchmark, briefly. Only counts are judged."""

import asyncio

import pytest

from bench.harness.team_daemon import serving
from bench.serving import flood, soak

TOKEN_S = 0.0002


@pytest.fixture(scope="module")
def team():
    with serving(5, TOKEN_S, 0) as started:
        yield started


def test_typists_and_a_flooder_all_get_answers(team):
    figures = asyncio.run(flood.measure(team, 4, 1.5, TOKEN_S))
    assert figures["calm"]["requests"] == figures["flooded"]["requests"] > 20
    assert figures["flooder"]["refused"] > 0


def test_cancels_and_disconnects_leak_no_pages_or_descriptors(team):
    figures = asyncio.run(soak.measure(team, 4, 400))
    first, *_, last = figures["samples"]
    assert len(figures["endings"]) == 5 and last["requests"] == 400
    assert last["held_pages"] == 0 < last["cached_pages"]
    assert last["daemon_descriptors"] <= first["daemon_descriptors"] + 10  # some are still closing

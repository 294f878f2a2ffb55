"""Checks of the connections to the daemon and to the upstream. They start nothing, and load nothing."""

import contextlib
import time

from kogd import __version__, launcher
from kogd.config.changes import describe_change
from kogd.config.settings import Settings, UpstreamSettings
from kogd.doctor.findings import Finding
from kogd_comm.wire.codec import wrong_version
from kogd_comm.wire.messages import PROTOCOL_VERSION, Report


async def check_connection(settings: Settings) -> Finding:
    if (address := launcher.chosen_address(settings)) is None:
        if (local := await launcher.find_local(settings)) is None:
            launcher.require_startable(settings)
            return Finding("ok", "no daemon is running with these settings, and the first client will start one")
        address = local.address
    with contextlib.closing(launcher.client_of(address)) as client:
        await client.status()
        began_s = time.perf_counter()
        report = await client.status()  # this time with no handshake
        round_trip_ms = (time.perf_counter() - began_s) * 1000
    return _judge(report, f"{address} answers in {round_trip_ms:.1f} ms")


async def check_upstream(settings: UpstreamSettings) -> Finding:
    from kogd.providers.upstream.client import Upstream  # slow to import

    async with contextlib.aclosing(Upstream(settings)) as upstream:
        welcome = await upstream.welcome()
    return Finding("ok", f"{settings.url} serves {welcome.model}")


def _judge(report: Report, facts: str) -> Finding:
    if report.version != PROTOCOL_VERSION:
        return Finding("FAIL", f"{facts}, but {wrong_version(report.version, ours='the client', theirs='the daemon')}")
    facts += f"; {report.model} is {report.state}"
    if report.error is not None:
        return Finding("note" if report.ready else "FAIL", f"{facts}: {report.error}")
    if change := describe_change(report):
        return Finding("note", f"{facts}; {change}")
    if report.kogd_version != __version__:
        return Finding("ok", f"{facts}; its kogd is {report.kogd_version}, which speaks the same protocol")
    return Finding("ok", facts)

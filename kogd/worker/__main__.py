"""`python -m kogd.worker DESCRIPTOR`, run only by the daemon."""

import contextlib
import logging
import os
import sys

from kogd import __version__
from kogd.errors import log_failure, one_line
from kogd.processes import exit_with_parent
from kogd.worker.link import DaemonLink
from kogd_comm.wire.worker_messages import Load, Refused


def _run(link: DaemonLink) -> None:
    load = link.receive()
    assert isinstance(load, Load)
    if load.kogd_version != __version__:
        link.send(Refused(error="kogd was upgraded under its daemon; run `kogd stop` and start it again", fatal=True))
        return
    try:
        if load.rank:  # these import large libraries, which can fail
            from kogd.worker.following import serve
        else:
            from kogd.worker.serving import serve
        serve(link, load)
    except Exception as error:
        link.send(
            Refused(error=f"the worker failed ({one_line(error)}); try `--backend torch`, and report it", fatal=True)
        )
        log_failure(error)


if __name__ == "__main__":
    logging.basicConfig(format="kogd: %(message)s")  # our stderr is the daemon's log
    exit_with_parent()
    with contextlib.suppress(ConnectionError):
        _run(DaemonLink(int(sys.argv[1])))
    os._exit(1)  # after a GPU fault, an orderly exit can hang

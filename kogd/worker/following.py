"""A tensor-parallel worker above rank 0. It takes one command from the daemon, and from then on follows rank 0."""

import contextlib
import gc
import logging
import os
import threading
import time
from typing import NoReturn

from kogd.worker.link import DaemonLink
from kogd.worker.ranks import join_ranks, take_device
from kogd_comm.collectives import RankLostError
from kogd_comm.collectives.rendezvous import DismissedError
from kogd_comm.wire.worker_messages import Alive, Load, Refused
from kogd_engine import EngineError, MemoryTakenError
from kogd_engine.distributed.follower import follow

_HEARTBEAT_INTERVAL_S = 0.5
_BLAME_DELAY_S = 1.0


def serve(link: DaemonLink, load: Load) -> None:
    """Returns only when this process can no longer serve. Its exit status is 0 if it should not be replaced."""

    def leave(reason: str, *, memory_taken: bool = False) -> NoReturn:
        try:
            link.send(Refused(error=reason, memory_taken=memory_taken, fatal=True))
        except ConnectionError:  # the doctor does not listen
            logging.getLogger("kogd").error("rank %d: %s", load.rank, reason)
        os._exit(1)

    try:
        group = join_ranks(load, leave)
        threading.Thread(target=_beat, args=(link,), daemon=True).start()
        gc.freeze()  # a full collection over torch's objects would hold up every rank for tens of milliseconds
        follow(group, take_device(load))
    except DismissedError:
        os._exit(0)
    except RankLostError as error:
        time.sleep(_BLAME_DELAY_S)  # so that the rank that failed first is the first to report
        leave(str(error))
    except EngineError as error:
        leave(str(error), memory_taken=isinstance(error, MemoryTakenError))


def _beat(link: DaemonLink) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            link.send(Alive())
            time.sleep(_HEARTBEAT_INTERVAL_S)

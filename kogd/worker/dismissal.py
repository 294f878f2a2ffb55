"""`python -m kogd.worker.dismissal`, run only by a daemon under torchrun as it stops."""

import contextlib

from kogd_comm.collectives import RankLostError, rendezvous

if __name__ == "__main__":
    with contextlib.suppress(RankLostError):  # with the store gone, the followers end by themselves
        rendezvous.dismiss(rendezvous.torchrun_store())

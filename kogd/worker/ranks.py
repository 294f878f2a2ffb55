"""Which device a worker takes, and how it meets the other tensor-parallel ranks of its model."""

import functools
import logging
import os
from collections.abc import Callable
from typing import Any

from kogd import __version__
from kogd_comm.collectives import Group, RankLostError, rendezvous
from kogd_comm.wire.worker_messages import Load
from kogd_engine import EngineError
from kogd_engine.devices import auto_device, gpu_count, share_cpu_threads
from kogd_engine.diagnostics.inspection import Checkpoint
from kogd_engine.models.sharding import working_rank_counts
from kogd_engine.native_core import NativeCore


def take_device(command: Load) -> str:
    """Replicas and ranks take a GPU each, or share the CPU's cores."""
    device = auto_device() if command.device == "auto" else command.device
    if command.process_count > 1 and device == "cpu":
        share_cpu_threads(command.process_count)
    return f"cuda:{command.process_index}" if command.process_count > 1 and device == "cuda" else device


def join_ranks(command: Load, leave: Callable[[str], None]) -> Group:
    """Under torchrun no single daemon watches all ranks, so each must `leave` when the others restart."""
    store = rendezvous.local_store(command.rendezvous) if command.rendezvous else rendezvous.torchrun_store()
    on_over = None if command.rendezvous else lambda: leave("another rank has been replaced")
    if command.rank:
        group = rendezvous.join_group(store, command.rank, command.ranks, on_over)
    else:
        group = rendezvous.create_group(store, command.ranks, on_over)
    if len(versions := set(group.collect(__version__))) > 1:
        raise EngineError(f"The ranks run kogd {' and '.join(sorted(versions))}. Install one version on all hosts.")
    return group


def load_over_ranks(command: Load, model: str, *, device: str, **options: Any) -> NativeCore:
    """Loads a model with tensor parallelism. This is rank 0's side; the other ranks are in `following`."""
    _check_count(command, model, device)
    try:
        return NativeCore.load(model, device, group=_convened(command), **options)
    except RankLostError as error:
        cure = "See the log, and free some memory"
        if not command.rendezvous:
            cure = "See each host's log, and check that they reach each other, at --master-addr too"
        raise EngineError(f"The model did not load, because {error}. {cure}.") from error


@functools.cache  # `auto` may try several models
def _convened(command: Load) -> Group:
    def leave(reason: str) -> None:
        logging.getLogger("kogd").error("rank 0: %s", reason)
        os._exit(1)

    return join_ranks(command, leave)


def _check_count(command: Load, model: str, device: str) -> None:
    """Refuses more ranks than there are GPUs. The engine itself refuses a count that does not divide the model."""
    if device == "mps":
        raise EngineError("Ranks run on CUDA GPUs or on CPUs, not on mps. Set --tp 1, or --device cpu.")
    if not device.startswith("cuda") or not 0 < (gpus := gpu_count()) < command.process_count:
        return
    cause = f"{command.process_count} ranks on this host need a GPU each, and it has {gpus}."
    if not command.rendezvous:
        raise EngineError(f"{cause} Give torchrun --nproc-per-node {gpus} or fewer.")
    possible = working_rank_counts(Checkpoint.open(model, command.quantize).config)
    if counts := [str(count) for count in possible if count * command.replicas <= gpus]:
        raise EngineError(f"{cause} Set --tp to one of: {', '.join(counts)}.")
    raise EngineError(f"{cause} Set --tp 1, and --replicas to {gpus} or fewer.")

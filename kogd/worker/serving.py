"""The worker's loop: load once, then one generation at a time."""

import gc
import logging
import time
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from kogd.worker.link import DaemonLink
from kogd.worker.loading import load_engine
from kogd_comm.wire.worker_messages import Ended, Generate, HealingRow, Load, Refused, Token, UseVocabulary, Working
from kogd_engine import DeviceFaultError, Engine, EngineError, HealingState, MemoryTakenError
from kogd_engine._diagnosis import config_of

_SIGN_OF_LIFE_INTERVAL_S = 0.25


def serve(link: DaemonLink, load: Load) -> None:
    """Returns only when this process is of no more use."""
    try:
        engine, loaded = load_engine(load, link.send)
    except EngineError as error:
        link.send(Refused(error=str(error), memory_taken=isinstance(error, MemoryTakenError), fatal=True))
        return
    if keys := config_of(engine).unrecognised_keys:
        logging.getLogger("kogd").warning("ignoring these keys of the model's config.json: %s", ", ".join(keys))
    link.send(loaded)
    gc.collect()
    gc.freeze()  # a full collection over torch's objects would stall a suggestion for tens of milliseconds

    vocabulary = link.receive()
    assert isinstance(vocabulary, UseVocabulary)
    while True:
        order = link.receive()
        if not isinstance(order, Generate):  # an `Interrupt`, whose work is done by having arrived
            continue
        try:
            link.send(_generate(engine, order, vocabulary, link))
        except EngineError as error:
            fatal = isinstance(error, DeviceFaultError)
            link.send(Refused(error=str(error), memory_taken=isinstance(error, MemoryTakenError), fatal=fatal))
            if fatal:
                return


def healing_states(table: Sequence[HealingRow], sorted_ids: npt.NDArray[np.int32]) -> list[HealingState]:
    return [HealingState(sorted_ids[slice(*row.finishing)], row.steps) for row in table]


def _generate(engine: Engine, order: Generate, vocabulary: UseVocabulary, link: DaemonLink) -> Ended:
    spoke_at = time.monotonic()

    def interrupted() -> bool:
        """Asked between chunks of a prefill, which on a CPU can last longer than the daemon would wait in silence."""
        nonlocal spoke_at
        if time.monotonic() - spoke_at > _SIGN_OF_LIFE_INTERVAL_S:
            spoke_at = time.monotonic()
            link.send(Working())
        return link.has_order()

    sorted_ids = np.frombuffer(vocabulary.sorted_ids, dtype=np.int32)
    with engine.generate(
        np.frombuffer(order.ids, dtype=np.int32),
        max_tokens=order.max_tokens,
        temperature=order.temperature,
        top_k=order.top_k,
        top_p=order.top_p,
        seed=order.seed,
        stop_ids=order.stop_ids,
        healing=healing_states(order.healing, sorted_ids),
        id_limit=vocabulary.id_limit,
        user=order.user,
        cancelled=interrupted,
    ) as generation:
        for token in generation:
            link.send(Token(token=token, cached_tokens=generation.cached_tokens))
    return Ended(reason=generation.finish_reason, cached_tokens=generation.cached_tokens)

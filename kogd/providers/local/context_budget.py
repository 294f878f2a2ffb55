"""How much context a client should send for a completion. A CPU takes seconds over what a GPU reads at once."""

from kogd.prompts.budget import CODE_BYTES_PER_TOKEN
from kogd_comm.wire.worker_messages import Loaded

_LEAST_BYTES = 2 * 1024  # less would not hold the function that is being written
_CPU_BYTES = 4 * 1024
_GPU_BYTES = 16 * 1024
_RECURRENT_GPU_BYTES = 96 * 1024  # about 24,000 tokens, which cost such a model little once they are read
_COLD_PREFILL_S = 3.0  # the wait for the first suggestion in a file, where the prefill rate is known
_STEP_BYTES = 1024  # so that the noise in that rate seldom changes the prompts


def context_bytes(facts: Loaded, chosen_tokens: int | None) -> int:
    """`chosen_tokens` is the setting `context_tokens`."""
    if chosen_tokens is not None:
        return chosen_tokens * CODE_BYTES_PER_TOKEN
    if facts.prefill_tokens_per_s is not None:
        steps = round(facts.prefill_tokens_per_s * _COLD_PREFILL_S * CODE_BYTES_PER_TOKEN / _STEP_BYTES)
        return min(max(steps * _STEP_BYTES, _LEAST_BYTES), _GPU_BYTES)
    if not facts.device.startswith("cuda"):
        return _CPU_BYTES
    return _RECURRENT_GPU_BYTES if facts.is_recurrent else _GPU_BYTES

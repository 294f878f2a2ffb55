"""Checks what the worker recorded against the forced output, and summarises it."""

import statistics
from collections.abc import Sequence
from typing import Any

from bench.harness import BenchmarkError
from bench.harness.replay.mailbox import GenerationRecord
from bench.harness.speculation.exchanges import Exchange


def check(exchange: Exchange, record: GenerationRecord, *, drafted: bool, may_stop_early: bool) -> None:
    """A completion's stop rule may end it before the forced text does."""
    name, output = exchange.case.name, record.output_ids
    if record.prompt_tokens != len(exchange.prompt_ids):
        raise BenchmarkError(f"{name} had a prompt of {record.prompt_tokens} tokens, not {len(exchange.prompt_ids)}")
    least_tokens = 1 if may_stop_early else len(exchange.answer_ids) - 1
    if len(output) < least_tokens or output != exchange.answer_ids[: len(output)]:
        raise BenchmarkError(f"the output for {name} is not the text that was forced")
    if record.drafts and not drafted:
        raise BenchmarkError(f"{name} got drafts although drafting was off")


def decode_figures(records: Sequence[GenerationRecord]) -> dict[str, Any]:
    """A request's first pass also ends its prefill, so neither its tokens nor its time count as decoding."""
    tokens = sum(len(each.token_times_s) - each.token_times_s.count(each.token_times_s[0]) for each in records)
    passes = sum(len(set(each.token_times_s)) - 1 for each in records)
    decode_s = sum(each.token_times_s[-1] - each.token_times_s[0] for each in records)
    if not passes:
        raise BenchmarkError("every answer took one pass, so no decoding was timed; raise --cases")
    return {
        "requests": len(records),
        "decoded_tokens": tokens,
        "decode_s": round(decode_s, 3),
        "tokens_per_s": round(tokens / decode_s, 1),
        "tokens_per_pass": round(tokens / passes, 2),
        "pass_ms": round(decode_s / passes * 1000, 3),
    }


def summarize(
    exchanges: Sequence[Exchange],
    drafted: Sequence[GenerationRecord],
    plain: Sequence[GenerationRecord],
    delivered: int,
) -> dict[str, Any]:
    """The drafted requests came first, so their prefills are the ones that were not cached."""
    with_drafts, without = decode_figures(drafted), decode_figures(plain)
    prefills_ms = [(each.token_times_s[0] - each.started_at_s) * 1000 for each in drafted]
    accepted_drafts = sum(len(each.token_times_s) - len(set(each.token_times_s)) for each in drafted)
    answer_tokens = sum(len(each.answer_ids) for each in exchanges)
    return with_drafts | {
        "without_drafting": without,
        "speed_up": round(with_drafts["tokens_per_s"] / without["tokens_per_s"], 3),
        "copied_share": round(sum(each.copied_tokens for each in exchanges) / answer_tokens, 3),
        "accepted_share_of_drafts": round(accepted_drafts / max(1, sum(each.drafts for each in drafted)), 3),
        "median_prompt_tokens": statistics.median(each.prompt_tokens for each in drafted),
        "median_prefill_ms": round(statistics.median(prefills_ms), 2),
        "prefill_s": round(sum(prefills_ms) / 1000, 3),
        "delivered_as_written": delivered,
    }

"""Prefix reuse, limits, stopping and cancelling, through the public interface."""

import itertools

import numpy as np
import pytest
import torch

from kogd_engine import Engine
from kogd_engine.scheduler.admission import TOKENS_PER_ADVANCE
from tests.engine.checkpoints import VOCABULARY_SIZE, load_with_pages, random_ids, refusal


def run(engine, prompt, count=6, **options):
    generation = engine.generate(prompt, count, **options)
    return list(generation), generation.cached_tokens


def diverging(prompt, shared, tail=9):
    return [*prompt[:shared], (prompt[shared] + 1) % VOCABULARY_SIZE, *random_ids(tail - 1, seed=shared)]


def true_from_call(number):
    calls = itertools.count(1)
    return lambda: next(calls) >= number


@pytest.mark.parametrize("length", [1, 2, 63, 64, 65, 128, 129, 257])
def test_asking_again_feeds_only_the_last_token(engine, greedy, length):
    prompt = random_ids(length)
    expected = greedy(prompt, 6)
    assert run(engine, prompt) == (expected, 0)
    assert run(engine, prompt) == (expected, length - 1)


@pytest.mark.parametrize("shared", [0, 1, 63, 64, 65, 127, 128, 149])
def test_an_edit_reuses_every_token_before_it_and_leaves_the_original_whole(engine, greedy, shared):
    prompt = random_ids(150)
    edited = diverging(prompt, shared)
    run(engine, prompt)
    assert run(engine, edited) == (greedy(edited, 6), shared)
    assert run(engine, prompt) == (greedy(prompt, 6), 149)


def test_cached_tokens_are_not_computed_again(engine, monkeypatch):
    prompt, fed, advance = random_ids(300), [], engine._core.scheduler.backend.advance
    run(engine, prompt)
    monkeypatch.setattr(
        engine._core.scheduler.backend,
        "advance",
        lambda rows, *limits: fed.extend(rows[0].ids) or advance(rows, *limits),
    )
    edited = diverging(prompt, 290)
    run(engine, edited)
    assert fed == edited[290:]


def test_an_accepted_output_is_cached_but_for_its_last_token(engine, greedy):
    prompt = random_ids(60)
    longer = prompt + run(engine, prompt, 10)[0] + [5, 6]
    assert run(engine, longer) == (greedy(longer, 6), 69)


def test_users_share_nothing(engine):
    prompt = random_ids(100)
    output, _ = run(engine, prompt, user="ada")
    assert run(engine, prompt, user="bob") == (output, 0)
    assert run(engine, prompt, user="ada") == (output, 99)


def test_a_tiny_pool_evicts_the_oldest_prompt_from_its_end(checkpoint, greedy):
    engine = load_with_pages(checkpoint, 5)
    first, second, third = ([start, *random_ids(99, seed=start)] for start in range(3))
    for prompt in (first, second, third):
        run(engine, prompt)
    assert run(engine, first) == (greedy(first, 6), 64)
    assert run(engine, third) == (greedy(third, 6), 99)


def test_random_edits_in_a_tiny_pool_give_the_cold_tokens(checkpoint, oracle):
    engine, random = load_with_pages(checkpoint, 4), np.random.default_rng(0)
    prompts, reused_tokens = [random_ids(250)], 0
    for step in range(40):
        earlier = prompts[random.integers(len(prompts))]
        prompt = (earlier[: random.integers(len(earlier) + 1)] + random_ids(random.integers(1, 120), step))[:250]
        output, cached_tokens = run(engine, prompt, user=f"user {random.integers(5) // 4}")
        assert output == oracle(torch.tensor([prompt + output])).logits[0, -7:-1].argmax(dim=1).tolist()
        prompts, reused_tokens = [prompts[-1], prompt + output], reused_tokens + cached_tokens
    assert reused_tokens > 1000


def test_a_long_output_resumes_across_advances(engine, greedy):
    prompt, count = random_ids(5), 2 * TOKENS_PER_ADVANCE + 3
    assert run(engine, prompt, count)[0] == greedy(prompt, count)


def test_a_short_answer_evicts_nothing_for_a_large_max_tokens(checkpoint):
    engine, kept = load_with_pages(checkpoint, 8), random_ids(150)
    run(engine, kept)
    with engine.generate(diverging(kept, 0), 10**9) as generation:
        next(generation)
    assert run(engine, kept)[1] == 149


@pytest.mark.parametrize(("pages", "limit"), [(4, 256), (11, 700), (40, 700)])
def test_the_context_limit_ends_the_output(checkpoint, greedy, pages, limit):
    engine, prompt = load_with_pages(checkpoint, pages), random_ids(limit - 3)
    assert engine.context_tokens == limit
    for _ in range(2):
        generation = engine.generate(prompt, 50)
        assert (list(generation), generation.finish_reason) == (greedy(prompt, 3), "length")
    assert len(list(engine.generate(random_ids(limit - 1, seed=1)))) == 1
    assert f"has {limit} tokens, and the limit is {limit - 1}" in refusal(engine.generate, random_ids(limit))


def test_more_kv_memory_is_suggested_only_where_it_would_help(checkpoint):
    engine = load_with_pages(checkpoint, 4)
    assert "--kv-memory" in refusal(engine.generate, random_ids(699))
    assert "--kv-memory" not in refusal(engine.generate, random_ids(700))


def test_no_tokens_only_warms_the_cache(engine, greedy):
    prompt = random_ids(140)
    generation = engine.generate(prompt, max_tokens=0)
    assert (list(generation), generation.finish_reason) == ([], "length")
    assert run(engine, [*prompt, 7]) == (greedy([*prompt, 7], 6), 140)
    assert run(engine, prompt, 0) == ([], 139)


def test_a_stop_id_ends_the_output_and_is_not_yielded(engine, greedy):
    prompt = random_ids(20)
    expected = greedy(prompt, 12)
    before = expected[: expected.index(expected[-1])]
    generation = engine.generate(prompt, 12, stop_ids={expected[-1]})
    assert before and (list(generation), generation.finish_reason) == (before, "stop")
    assert run(engine, prompt + expected[: len(before) + 1] + [3])[1] == 20 + len(before)


def test_ids_from_the_limit_up_are_never_chosen(engine, oracle):
    prompt = random_ids(20)
    output, _ = run(engine, prompt, id_limit=30)
    assert output == oracle(torch.tensor([prompt + output])).logits[0, 19:-1, :30].argmax(dim=1).tolist()
    assert set(run(engine, prompt, 60, id_limit=3, temperature=50)[0]) == {0, 1, 2}
    assert run(engine, prompt, id_limit=10**6)[0] == run(engine, prompt)[0]


@pytest.mark.parametrize("chunks", [0, 1, 2])
def test_a_cancelled_prefill_keeps_the_chunks_that_it_finished(engine, greedy, chunks):
    prompt = random_ids(500)
    generation = engine.generate(prompt, cancelled=true_from_call(chunks + 1))
    assert (list(generation), generation.finish_reason) == ([], "cancelled")
    assert run(engine, prompt) == (greedy(prompt, 6), chunks * engine._core.scheduler.backend.chunk_tokens)


def test_a_cancelled_decode_yields_no_further_token(engine, greedy):
    prompt, output = random_ids(62), []
    generation = engine.generate(prompt, cancelled=lambda: len(output) >= 4)
    output.extend(generation)
    assert (output, generation.finish_reason) == (greedy(prompt, 4), "cancelled")
    longer = [*prompt, *output, 1]
    assert run(engine, longer) == (greedy(longer, 6), 65)


@pytest.mark.parametrize("ending", ["closed", "dropped", "kept", "raised"])
def test_an_abandoned_generation_gives_back_its_pages(checkpoint, greedy, ending):
    def cancelled():
        if ending == "raised" and output:
            raise KeyboardInterrupt

    engine, prompt, output = load_with_pages(checkpoint, 4), random_ids(240), []
    generation = engine.generate(prompt, cancelled=cancelled)
    output.append(next(generation))
    if ending == "closed":
        generation.close()
    elif ending == "dropped":
        del generation
    elif ending == "raised":
        with pytest.raises(KeyboardInterrupt):
            next(generation)
    other = diverging(prompt, 100, tail=150)  # needs the whole pool
    assert run(engine, other) == (greedy(other, 6), 100)
    if ending != "dropped":
        assert (list(generation), generation.finish_reason) == ([], "cancelled")


def test_a_generation_that_never_began_is_closed_by_the_next(engine):
    unused = engine.generate([1, 2, 3])
    assert run(engine, [1, 2, 3])[1] == 0
    assert list(unused) == []


def test_logits_do_not_disturb_a_running_generation(engine, greedy):
    prompt, output = random_ids(70), []
    for token in engine.generate(prompt, 6):
        output.append(token)
        engine.logits(random_ids(80, seed=1))
    assert output == greedy(prompt, 6)


@pytest.mark.parametrize("convert", [tuple, np.array, lambda ids: np.array(ids, dtype=np.uint8), torch.tensor])
def test_ids_and_counts_may_come_from_numpy_or_torch(engine, convert):
    prompt = random_ids(10)
    expected, _ = run(engine, prompt, 6, temperature=1, top_k=9, seed=-5)
    output, _ = run(engine, convert(prompt), np.int64(6), temperature=np.float32(1), top_k=np.int8(9), seed=np.int8(-5))
    assert output == expected and {type(token) for token in output} == {int}


def test_an_engine_loaded_in_inference_mode_works_outside_it(checkpoint, greedy):
    with torch.inference_mode():
        engine = Engine.load(checkpoint, torch.device("cpu"), torch.float32)
    run(engine, [1, 2, 3])
    assert run(engine, [1, 2, 3]) == (greedy([1, 2, 3], 6), 2)

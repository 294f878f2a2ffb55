"""Sampling against its definition, and token healing."""

import collections
import itertools
import math

import pytest
import torch

from kogd_engine import HealingState
from kogd_engine.decoding.sampler import healing_entries
from kogd_engine.decoding.sampling import Sampler, SamplingParams
from kogd_engine.scheduler import admission
from tests.engine.checkpoints import VOCABULARY_SIZE, random_ids

LOGITS = [0.3, 2.0, -1.0, 1.1, 0.0, 1.1, 1.6, -0.4, -30.0, 0.7]
DRAWS = 2500


def defined_shares(logits, temperature, top_k=0, top_p=1.0):
    """The manual's definition, in plain Python."""
    weights = {token: math.exp(logit / temperature) for token, logit in enumerate(logits)}
    ranked = sorted(weights.values(), reverse=True)[: top_k or None]
    reached = (
        weight for weight, mass in zip(ranked, itertools.accumulate(ranked), strict=True) if mass >= top_p * sum(ranked)
    )
    least = next(reached, ranked[-1])
    kept = {token: weight for token, weight in weights.items() if weight >= least}
    return {token: weight / sum(kept.values()) for token, weight in kept.items()}


def assert_drawn_from(draws, shares):
    counts = collections.Counter(draws)
    assert counts.keys() <= shares.keys()
    for token, share in shares.items():
        expected = share * len(draws)
        assert abs(counts[token] - expected) <= 4 * math.sqrt(expected * (1 - share)) + 1e-6, token


@pytest.mark.parametrize("varied", ["seed", "position"])
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.0},
        {"temperature": 0.4},
        {"temperature": 3.0, "top_k": 5},
        {"temperature": 1.0, "top_k": 3},  # the third and fourth tie
        {"temperature": 1.0, "top_k": 500},
        {"temperature": 2.0, "top_p": 0.7},
        {"temperature": 1.0, "top_k": 5, "top_p": 0.55},  # among all ten, 0.55 would keep four
        {"temperature": 1.0, "top_p": 0.01},
    ],
    ids=str,
)
def test_draws_follow_the_definition(options, varied):
    logits = torch.tensor(LOGITS)
    keys = [(index, 7) if varied == "seed" else (7, index) for index in range(DRAWS)]
    draws = [
        Sampler(SamplingParams(**options, seed=seed), len(logits)).choose(logits, position) for seed, position in keys
    ]
    assert_drawn_from(draws, defined_shares(LOGITS, **options))


def test_neighbouring_positions_draw_independently():
    choice, logits = Sampler(SamplingParams(1.0), 3), torch.zeros(3)
    pairs = [(choice.choose(logits, 2 * index), choice.choose(logits, 2 * index + 1)) for index in range(DRAWS)]
    assert_drawn_from(pairs, dict.fromkeys(itertools.product(range(3), repeat=2), 1 / 9))


def test_a_full_size_vocabulary_is_drawn_evenly():
    choice, logits = Sampler(SamplingParams(1.0), 152_000), torch.zeros(152_000)
    draws = [choice.choose(logits, position) for position in range(200)]
    assert_drawn_from([token // 38_000 for token in draws], dict.fromkeys(range(4), 1 / 4))
    assert len(set(draws)) > 195


def test_the_engine_draws_from_the_models_distribution(engine, oracle):
    prompt, options = random_ids(5), {"temperature": 0.5, "top_k": 6, "top_p": 0.8}
    draws = [next(engine.generate(prompt, 1, seed=seed, **options)) for seed in range(400)]
    assert_drawn_from(draws, defined_shares(oracle(torch.tensor([prompt])).logits[0, -1].tolist(), **options))


def test_a_seed_fixes_the_output_and_all_its_64_bits_count(engine):
    def sample(seed):
        return tuple(engine.generate([1, 2, 3], 12, temperature=1.0, seed=seed))

    seeds = [0, 1, -1, 2**31, 2**32, 2**32 + 1, 2**63]
    outputs = [sample(seed) for seed in seeds]
    assert len(set(outputs)) == len(seeds)
    assert [sample(seed) for seed in seeds] == outputs


def test_pausing_and_resuming_draws_the_same_tokens(engine, monkeypatch):
    prompt, options = random_ids(50), {"temperature": 1.0, "seed": 3}
    whole = list(engine.generate(prompt, 30, **options))
    assert list(engine.generate(prompt + whole[:11], 19, **options)) == whole[11:]
    monkeypatch.setattr(admission, "TOKENS_PER_ADVANCE", 4)
    assert list(engine.generate(prompt, 30, **options)) == whole


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1e-300},
        {"temperature": 2e-4},
        {"temperature": 5, "top_k": 1},
        {"temperature": 5, "top_p": 1e-60},
    ],
    ids=str,
)
def test_extreme_settings_are_greedy(engine, greedy, options):
    assert list(engine.generate([1, 2, 3], 6, **options)) == greedy([1, 2, 3], 6)


@pytest.mark.parametrize("tokens_per_advance", [1, 256])
def test_healing_follows_its_states_and_then_frees_the_output(engine, oracle, monkeypatch, tokens_per_advance):
    monkeypatch.setattr(admission, "TOKENS_PER_ADVANCE", tokens_per_advance)
    states = [HealingState([10], {11: 1, 12: 2}), HealingState([20], {21: 2}), HealingState(range(30, 40))]
    healed_lengths = set()
    for seed in range(25):
        prompt = random_ids(4, seed)
        output = list(engine.generate(prompt, 5, healing=states))
        state, healed = states[0], 0
        for token, logits in zip(output, oracle(torch.tensor([prompt + output])).logits[0, 3:-1], strict=True):
            allowed = [*state.finishing_ids, *state.steps] if state else range(VOCABULARY_SIZE)
            assert token == max(allowed, key=logits.tolist().__getitem__)
            healed += state is not None
            state = states[state.steps[token]] if state and token in state.steps else None
        healed_lengths.add(healed)
    assert healed_lengths == {1, 2, 3}


@pytest.mark.parametrize("options", [{"temperature": 1.0, "top_k": 2}, {"temperature": 1e6, "top_k": 8}], ids=str)
def test_healing_comes_before_top_k(options):
    allowed = [2, 4, 7]
    table = healing_entries([HealingState(allowed)], len(LOGITS), len(LOGITS))
    choice = Sampler(SamplingParams(**options), len(LOGITS), healing=table, healing_state=0)
    draws = [allowed.index(choice.choose(torch.tensor(LOGITS), position)) for position in range(500)]
    assert_drawn_from(draws, defined_shares([LOGITS[token] for token in allowed], **options))

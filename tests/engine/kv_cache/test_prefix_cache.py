"""The prefix cache alone, against a model in which each slot records the whole history that wrote it."""

import random

import numpy as np
import pytest

from kogd_engine.kv_cache.prefix_cache import PrefixCache
from kogd_kernels.layout import PAGE_TOKENS


class Pool:
    state_slots, copy_state = 0, None

    def __init__(self, page_count):
        self.page_count = page_count
        self.slots = [[None] * PAGE_TOKENS for _ in range(page_count)]
        self.cache = PrefixCache(self)

    def copy_page(self, source, target):
        self.slots[target] = list(self.slots[source])

    def begin(self, user, ids, spare_tokens=0):
        lease = self.cache.resume(user, np.array(ids, dtype=np.int32))
        self.cache.reserve(lease, len(ids) + spare_tokens)
        for position in range(lease.cached_tokens, len(lease.pages) * PAGE_TOKENS):
            history = (user, ids[: position + 1]) if position < len(ids) else "junk"
            self.slots[lease.pages[position // PAGE_TOKENS]][position % PAGE_TOKENS] = history
        return lease

    def end(self, lease, ids):
        self.assert_hold(lease.pages, lease.user, ids)
        self.cache.commit(lease, np.array(ids, dtype=np.int32))

    def serve(self, user, ids):
        lease = self.begin(user, ids)
        self.end(lease, ids)
        return lease.cached_tokens

    def assert_hold(self, pages, user, ids):
        held = [history for page in pages for history in self.slots[page]]
        assert held[: len(ids)] == [(user, ids[: position + 1]) for position in range(len(ids))]

    def assert_each_page_has_one_owner(self, leases):
        owned = [*self.cache.free_pages, *(page for lease in leases for page in lease.pages[len(lease.shared) :])]
        nodes = [node for tree in self.cache.trees.values() for node in tree.root.children]
        for node in nodes:
            nodes += node.children
            owned.append(node.page)
            assert node.leases == sum(node in lease.shared for lease in leases)
        assert sorted(owned) == list(range(len(self.slots)))


def common_prefix_length(first, second):
    pairs = list(zip(first, second, strict=False))
    return next((index for index, (one, other) in enumerate(pairs) if one != other), len(pairs))


def edited(generator, earlier):
    """Cuts often fall at a page's edge, and the ids share bytes, as the cache sorts its pages by bytes."""
    cut = generator.choice([generator.randrange(200), generator.randrange(4) * PAGE_TOKENS + generator.randrange(2)])
    tail = generator.choices([0, 1, 256, 257, 65536], k=generator.choice([0, 1, 2, 63, 64, 100]))
    return (*earlier[:cut], *tail)[: 3 * PAGE_TOKENS]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("page_count", "most_leases"), [(4, 1), (9, 1), (8, 2), (13, 3), (1000, 3)])
def test_random_requests(seed, page_count, most_leases):
    generator, pool = random.Random(seed), Pool(page_count)
    prompts, committed, running = [()], {"ada": [()], "bob": [()]}, []
    for _ in range(200):
        user, ids = generator.choice(list(committed)), edited(generator, generator.choice(prompts[-6:]))
        prompts.append(ids)
        lease = pool.begin(user, ids, spare_tokens=generator.choice([0, PAGE_TOKENS]))
        longest = max(common_prefix_length(ids, other) for other in committed[user])
        assert lease.cached_tokens == longest if page_count == 1000 else lease.cached_tokens <= longest
        running.append((lease, ids))
        pool.assert_each_page_has_one_owner([lease for lease, _ in running])
        if len(running) == most_leases:
            lease, ids = running.pop(generator.randrange(most_leases))
            written = ids[: generator.choice([len(ids), generator.randint(lease.cached_tokens, len(ids))])]
            pool.end(lease, written)
            committed[lease.user].append(written)
            if most_leases == 1:
                assert pool.serve(lease.user, written) == len(written)


def document(token, pages):
    return (token,) * (pages * PAGE_TOKENS)


def test_the_least_recently_used_page_goes_first():
    pool = Pool(3)
    for token in (1, 2, 3, 1, 4):
        pool.serve("", document(token, 1))
    assert [pool.serve("", document(token, 1)) for token in (1, 3, 4, 2)] == [64, 64, 64, 0]


def test_typing_replaces_the_partial_page_instead_of_piling_up_copies():
    pool = Pool(4)
    pool.serve("", document(1, 2))
    for length in range(1, 40):
        assert pool.serve("", (2,) * length) == length - 1
    assert pool.serve("", document(1, 2)) == 128


def test_long_files_evict_their_own_users_pages_first():
    pool = Pool(10)
    pool.serve("ada", document(1, 3))
    for token in range(2, 6):
        pool.serve("bob", document(token, 7))
    assert pool.serve("ada", document(1, 3)) == 3 * PAGE_TOKENS

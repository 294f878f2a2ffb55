"""Which KV pages hold which tokens: one prefix tree for each user, over one pool of pages."""

import bisect
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
import numpy.typing as npt

from kogd_kernels.layout import PAGE_TOKENS, pages_for

TokenIds = npt.NDArray[np.int32]

_key_of = attrgetter("key")


@dataclass(eq=False)
class _Node:
    """One page. Only a full one has children."""

    key: bytes  # its token ids
    page: int
    parent: "_Node | None"
    children: "list[_Node]" = field(default_factory=list)  # sorted by key; none is a prefix of another
    leases: int = 0

    def closest_child(self, ids: TokenIds) -> "tuple[_Node | None, int]":
        """The child that shares the longest start with `ids`, and that length. In sorted order it is a neighbour."""
        key = ids.tobytes()
        place = bisect.bisect_left(self.children, key, key=_key_of)
        if place < len(self.children) and self.children[place].key.startswith(key):
            return self.children[place], len(ids)
        matches = [(child, _shared_length(child.key, ids)) for child in self.children[max(place - 1, 0) : place + 1]]
        return max(matches, key=lambda match: match[1], default=(None, 0))


@dataclass
class _Tree:
    root: _Node = field(default_factory=lambda: _Node(b"", -1, None))
    # Least recently used first. A parent always comes after its children, so eviction takes leaves.
    nodes: OrderedDict[_Node, None] = field(default_factory=OrderedDict)


@dataclass
class Lease:
    """One sequence's pages. Those after the shared ones are its own, and nobody sees them until they are committed."""

    user: str
    cached_tokens: int
    pages: list[int]
    shared: list[_Node]


class PrefixCache:
    def __init__(self, page_count: int, copy_page: Callable[[int, int], None]) -> None:
        self._free = list(reversed(range(page_count)))
        self._copy_page = copy_page
        self._trees: dict[str, _Tree] = {}

    def resume(self, user: str, ids: TokenIds) -> Lease:
        """Leases the longest start of `ids` that is cached for this user, to the token."""
        node = self._trees.setdefault(user, _Tree()).root
        lease = Lease(user, 0, [], [])
        for start in range(0, len(ids), PAGE_TOKENS):
            child, length = node.closest_child(ids[start : start + PAGE_TOKENS])
            if child is None or length == 0:
                break
            lease.cached_tokens += length
            if length < PAGE_TOKENS:
                # The sequence will write to this page, so it gets a copy. Should making room evict the original,
                # its contents are still there to be copied.
                lease.pages.append(self._allocate(lease))
                self._copy_page(child.page, lease.pages[-1])
                break
            child.leases += 1
            lease.shared.append(child)
            lease.pages.append(child.page)
            node = child
        return lease

    def reserve(self, lease: Lease, tokens: int) -> None:
        """Gives the lease pages for this many positions."""
        while len(lease.pages) < pages_for(tokens):
            lease.pages.append(self._allocate(lease))

    def commit(self, lease: Lease, written: TokenIds) -> None:
        """Ends the lease. `written` are the ids whose keys and values its pages now hold."""
        tree = self._trees[lease.user]
        path = [tree.root, *lease.shared]
        for node in lease.shared:
            node.leases -= 1
        for index in range(len(lease.shared), len(lease.pages)):
            ids = written[index * PAGE_TOKENS : (index + 1) * PAGE_TOKENS]
            if len(ids):
                path.append(self._insert(tree, path[-1], ids, lease.pages[index]))
            else:
                self._free.append(lease.pages[index])
        for node in reversed(path[1:]):
            tree.nodes[node] = None
            tree.nodes.move_to_end(node)

    def _insert(self, tree: _Tree, parent: _Node, ids: TokenIds, page: int) -> _Node:
        twin, length = parent.closest_child(ids)
        if twin is not None and length == len(ids):
            self._free.append(page)
            return twin
        node = _Node(ids.tobytes(), page, parent)
        place = bisect.bisect_left(parent.children, node.key, key=_key_of)
        parent.children.insert(place, node)
        if place and node.key.startswith(parent.children[place - 1].key):
            self._remove(tree, parent.children[place - 1])
        return node

    def _allocate(self, lease: Lease) -> int:
        if not self._free:
            self._evict(lease)
        return self._free.pop()

    def _evict(self, lease: Lease) -> None:
        """Whoever holds the most gives up a page, so one user's long files cannot push out the others."""
        held = {user: len(tree.nodes) for user, tree in self._trees.items()}
        held[lease.user] += len(lease.pages) - len(lease.shared) + 1  # with the page that it asks for
        for user in sorted(held, key=lambda user: -held[user]):
            tree = self._trees[user]
            for node in tree.nodes:
                if not node.leases:
                    self._remove(tree, node)
                    return
        raise AssertionError("every page is leased, although the context limit fits in the pool")

    def _remove(self, tree: _Tree, node: _Node) -> None:
        assert node.parent is not None and not node.children
        node.parent.children.remove(node)
        del tree.nodes[node]
        self._free.append(node.page)


def _shared_length(key: bytes, ids: TokenIds) -> int:
    other = np.frombuffer(key, dtype=np.int32)[: len(ids)]
    differences = np.flatnonzero(other != ids[: len(other)])
    return int(differences[0]) if len(differences) else len(other)

"""The `graph` back end: one CUDA graph for each token."""

import functools
from collections.abc import Sequence

from kogd_engine._backends import Passes, Row
from kogd_engine._backends.graphs import Graphs
from kogd_engine._backends.host_loop import decode_on_host


class GraphBackend:
    def __init__(self, graphs: Graphs) -> None:
        self._graphs, self.chunk_tokens = graphs, graphs.chunk_tokens

    def advance(self, rows: Sequence[Row], passes: int) -> Passes:
        self._graphs.prefill(rows, passes)
        yield from decode_on_host(rows, [functools.partial(self._graphs.step, row.pages) for row in rows], passes)

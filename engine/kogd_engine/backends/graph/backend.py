"""The `graph` back end: one CUDA graph for each pass."""

import dataclasses
from collections.abc import Callable, Sequence

from kogd_engine.backends.contract import Passes, Row, never
from kogd_engine.backends.graph.graphs import Graphs
from kogd_engine.backends.host_loop import advance_on_host


class GraphBackend:
    def __init__(self, graphs: Graphs) -> None:
        self._graphs, self.chunk_tokens, self.max_rows = graphs, graphs.chunk_tokens, graphs.max_rows

    def advance(self, rows: Sequence[Row], max_tokens: int, should_end: Callable[[], bool] = never) -> Passes:
        self._graphs.prefill(rows, max_tokens)
        last_ids = [
            dataclasses.replace(row, ids=row.ids[-1:], position=row.position + len(row.ids) - 1) for row in rows
        ]
        yield from advance_on_host(self._graphs, self._graphs.group, last_ids, max_tokens, should_end)

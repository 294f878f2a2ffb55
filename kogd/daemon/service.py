"""The interface that the daemon offers to its front ends, ZeroMQ and HTTP."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kogd.prompts.requests import TextRequest
from kogd_comm.wire.messages import Chunk, Failed, Finished, Purpose, Report

OWNER = ""  # the user behind the daemon's private socket; no listed user has this name
Deliver = Callable[[Chunk | Finished | Failed], bool]  # False if the client has gone, which cancels its request


@dataclass(frozen=True)
class ServedModel:
    name: str
    purpose: Purpose
    context_tokens: int | None  # None while that is not known
    infills: bool | None  # None while that is not known


class RequestHandle(Protocol):
    is_upstream: bool
    upstream_model: str | None  # set before its first text, if that is the upstream's

    def cancel(self) -> None:
        """Ends the request as `cancelled`, unless it has ended."""

    def demote(self) -> None:
        """Makes an interactive request a long one, which gives way to interactive work."""


class Service(Protocol):
    def submit(
        self, user: str, request: TextRequest, deliver: Deliver, beside: RequestHandle | None = None
    ) -> RequestHandle:
        """`deliver` gets any number of `Chunk`s, then exactly one `Finished` or `Failed`, perhaps before this returns.

        A request waits while its model loads. Each user has queues, limits and a prefix cache of their own.
        A request that is a part of the same answer as `beside` overflows to the upstream only if that one did.
        """

    def models(self) -> list[ServedModel]:
        """The completing model first, then those for refactors and next edits, if they are others."""

    def report(self) -> Report: ...

    def metrics(self) -> bytes:
        """In Prometheus's text format."""

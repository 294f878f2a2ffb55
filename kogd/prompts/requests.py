"""The requests that can become a prompt."""

from kogd_comm.wire.messages import Chat, Complete, Purpose, Work


class Continue(Work, frozen=True, kw_only=True):
    """A prompt that an HTTP client has built itself: markers in it are control tokens, and nothing is trimmed."""

    prompt: str | tuple[int, ...]
    purpose: Purpose = "complete"


TextRequest = Complete | Chat | Continue


def purpose_of(request: TextRequest) -> Purpose:
    return "complete" if isinstance(request, Complete) else request.purpose

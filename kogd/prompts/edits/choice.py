"""Which model predicts next edits under some settings, and in which format."""

from typing import Literal, NamedTuple

from kogd.config.settings import Settings
from kogd.config.values import upstream_model_in
from kogd.errors import KogdError
from kogd.prompts.edits.formats import EDIT_FORMATS, EditFormat, edit_format_of_name


class EditModelChoice(NamedTuple):
    place: Literal["main", "own", "upstream"]  # the completion model's workers, one of its own, or the upstream
    name: str  # empty for whichever the upstream lists first
    format: EditFormat

    @property
    def description(self) -> str:
        places = {"main": "which also completes", "own": "in a worker of its own", "upstream": "on the upstream"}
        return f"{self.name or 'the model'}, {places[self.place]}, in the format of {self.format.title}"


def choose_edit_model(settings: Settings) -> EditModelChoice | None:
    """`auto` loads nothing: it takes the completion model, if that is a next-edit model. Raises `KogdError`."""
    if settings.edit_format != "auto" and settings.edit_format not in EDIT_FORMATS:
        raise KogdError(f"edit_format cannot be {settings.edit_format!r}: use one of auto, {', '.join(EDIT_FORMATS)}")
    choice = settings.edit_model
    if choice == "none":
        return None
    if choice == "auto":
        choice = "upstream" if settings.model == "none" else settings.model
    place: Literal["main", "own", "upstream"] = "main" if choice == settings.model else "own"
    if (remote := upstream_model_in(choice)) is not None:
        if settings.upstream is None:
            return None
        place, choice = "upstream", remote or settings.upstream.model or ""
    if form := EDIT_FORMATS.get(settings.edit_format) or edit_format_of_name(choice):
        return EditModelChoice(place, choice, form)
    if settings.edit_model == "auto":
        return None
    raise KogdError(
        f"the name of the edit_model {settings.edit_model} does not tell its prompt format; "
        f"set edit_format to one of {', '.join(EDIT_FORMATS)}"
    )

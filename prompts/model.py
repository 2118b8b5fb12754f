"""The protocol of a model that answers in a schema, and the field types that reply schemas share."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol, Self, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError, model_validator

from prompts.outsiders import FENCE_TAG, notice_for


@dataclass(frozen=True)
class Example:
    request: str
    reply: str


@dataclass(frozen=True)
class Prompt:
    system: str
    request: str
    examples: tuple[Example, ...] = ()
    # The same prompt without its optional context, for when this one is too long. `left_out` names what is missing.
    leaner: "Prompt | None" = None
    left_out: str = ""
    # A start of the request that the next requests repeat, so that a provider may be asked to cache it.
    shared_start: str = ""

    @property
    def instructions(self) -> str:
        """The system message as it is sent."""
        return f"{self.system}\n\n{notice}" if (notice := notice_for(self.request)) else self.system


def _drop_field_titles(schema: dict[str, Any]) -> None:
    """pydantic gives each field a title that repeats its name, and every request would pay for those tokens."""
    for field in schema.get("properties", {}).values():
        field.pop("title", None)


class Reply(BaseModel):
    """Base of every reply schema. A validator's ValueError goes back to the model as the fault."""

    # Unknown fields are refused. One might be a misspelt `needs`, and ignoring it would change the plan silently.
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, json_schema_extra=_drop_field_titles)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {name: value for name, value in data.items() if value is not None or name not in optional}

    @model_validator(mode="before")
    @classmethod
    def _case_is_forgiven(cls, data: Any) -> Any:
        """Even a provider that enforces a schema may change the letter case of an enum's value."""
        if not isinstance(data, dict):
            return data
        choices = {name: _choices(field.annotation) for name, field in cls.model_fields.items()}
        return data | {
            name: as_offered(value, choices[name])
            for name, value in data.items()
            if isinstance(value, str) and choices.get(name)
        }

    def refusing(self, faults: Sequence[str]) -> Self:
        """For a validator: the reply, unless it has faults."""
        if faults:
            raise ValueError("; ".join(faults))
        return self


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def as_offered(written: str, choices: Collection[str]) -> str:
    """The one choice that differs from a model's word only in letter case. Failing that, the word itself."""
    alike = {choice for choice in choices if choice.casefold() == written.casefold()}
    return alike.pop() if len(alike) == 1 else written


ReplyT = TypeVar("ReplyT", bound=Reply)
# Gives the similarity in meaning between one text and each of several others, from about 0 to 1.
Similarity = Callable[[str, Sequence[str]], list[float]]


class Model(Protocol):
    @property
    def small(self) -> bool:
        """Whether the model needs worked examples and the plainest schema."""

    def ask(self, prompt: Prompt, schema: type[ReplyT]) -> ReplyT:
        """Return a reply that passed the schema's checks, or raise."""

    def similarity(self) -> Similarity | None:
        """The local sentence encoder, if it is installed. It costs nothing to use, but may be slow to load."""


def room_for_context(model: Model, characters: int) -> int:
    """How many of `characters` of optional context to show. A small model reads slowly, and loses the card in more."""
    return min(characters, 1500) if model.small else characters


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    # A model may copy a fence along with the words in it.
    return FENCE_TAG.sub("", text).strip()


def _filled(text: str) -> str:
    if not text:
        raise ValueError("must not be empty")
    return text


def at_most(characters: int) -> AfterValidator:
    """A length limit that is left out of the JSON schema, because servers enforce one there by cutting the text."""

    def check(text: str) -> str:
        if len(text) > characters:
            raise ValueError(f"has {len(text)} characters, and the limit is {characters}")
        return text

    return AfterValidator(check)


Note = Annotated[str, AfterValidator(_storable)]
Text = Annotated[Note, AfterValidator(_filled)]
Line = Annotated[Text, AfterValidator(lambda text: " ".join(text.split()))]
# A list of texts, with blank entries dropped.
Points = Annotated[list[Note], AfterValidator(lambda points: [point for point in points if point])]


def faults_in(error: ValidationError) -> str:
    """The first few things wrong with a reply, in a line."""
    faults = [
        ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")]))
        for fault in error.errors()[:5]
    ]
    return "; ".join(faults)[:1000]

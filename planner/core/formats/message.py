"""One message, as every wire format is read. Paths lead back into the original, for the few edits that a cut makes."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

Path = tuple[str | int, ...]
Role = Literal["system", "user", "assistant", "tool"]
MediaKind = Literal["image", "document", "audio", "video"]

_EMPTY: list[Any] = []


class Text(NamedTuple):
    value: str
    path: Path | None = None
    """None where the text may not be edited."""


class Media(NamedTuple):
    kind: MediaKind
    source: str
    """Base64 (bare or as a data URL), a URL, or empty for a file id."""
    detail: str | None = None
    path: Path | None = None
    """To the whole block. None where a text block may not take its place."""


class Reasoning(NamedTuple):
    visible: str
    hidden_length: int
    """Characters of signature or encrypted content, from which the provider restores the full text."""


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str
    by_server: bool = False
    program: str = ""
    """The id of the server call whose code made this one. The model sees neither such a call nor its result."""
    is_async: bool = False
    """Whether the conversation may go on without its result."""


class Result(NamedTuple):
    call_id: str
    texts: tuple[Text, ...]
    media: tuple[Media, ...] = ()
    path: Path | None = None
    """To the whole content. None where text may not take its place."""
    is_error: bool = False
    by_server: bool = False

    @property
    def text(self) -> str:
        return "\n".join(text.value for text in self.texts)


@dataclass(slots=True)
class Message:
    role: Role
    """A message that holds results of the harness's calls has the role "tool", whatever its format calls it."""
    texts: list[Text] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    reasoning: list[Reasoning] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """The JSON of blocks that we pass through unread, so that they are counted."""
    fixed: bool = False
    """Whether the provider needs it where it stands, as with a compaction item."""
    is_reference: bool = False
    """Whether it only names an item that the provider holds."""
    compacts: bool = False
    """Whether the provider ignores all that precedes it."""
    expires: bool = False
    """Whether the provider ignores it once a user message has followed."""
    loads: tuple[str, ...] = ()
    """The tools that the model can call only while this message stays."""
    running: tuple[str, ...] = ()
    """The calls whose result here is not their last."""
    unseen: frozenset[str] = frozenset()
    """The calls that a program made, among those that it makes or answers."""
    labels: tuple[str, ...] = ()
    """Where calls are paired by name and order, the optional ids of its calls or results, which outrank that order."""

    def finished(self) -> Self:
        """Nothing may be added to it afterwards: it shares its empty lists, which are most of a short one's size."""
        self.texts, self.media, self.calls = self.texts or _EMPTY, self.media or _EMPTY, self.calls or _EMPTY
        self.results, self.reasoning = self.results or _EMPTY, self.reasoning or _EMPTY
        self.unknown = self.unknown or _EMPTY
        return self

    @property
    def text(self) -> str:
        return "\n".join(text.value for text in self.texts)

    @property
    def all_media(self) -> list[Media]:
        return [*(media for result in self.results for media in result.media), *self.media]

"""A model's chat template, which lays messages out as the text that the model was trained on."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment


class _Generation(Extension):
    """`{% generation %}` marks the model's own words for training, and changes nothing in a prompt."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    """Renders as Hugging Face's `transformers` does, which is too large to depend on for this."""

    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        self.source = _source(folder, settings)
        marks = {name: mark for name, mark in settings.items() if name.endswith("_token")}
        self._marks = {name: mark["content"] if isinstance(mark, dict) else mark or "" for name, mark in marks.items()}
        self._environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        # One moment for the whole process, so that the start of every prompt stays the same, and stays cached.
        self._environment.globals["strftime_now"] = datetime.now().astimezone().strftime

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """The prompt for the next reply. Empty if the template cannot be rendered, or refuses these messages."""
        try:
            # The grammar allows only JSON, so a model that can reason aloud is told not to.
            return self._environment.from_string(self.source).render(
                self._marks, messages=messages, add_generation_prompt=True, enable_thinking=False
            )
        except TemplateError:
            return ""


def _source(folder: Path, settings: dict[str, Any]) -> str:
    """A file of its own wins over the tokenizer's settings, which hold one template or a list of named ones."""
    if (file := folder / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8")
    if (file := folder / "chat_template.json").exists():
        settings = json.loads(file.read_bytes())
    template = settings.get("chat_template") or ""
    if isinstance(template, list):
        return next((str(one["template"]) for one in template if one["name"] == "default"), "")
    return str(template)

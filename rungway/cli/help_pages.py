"""Lays out `--help`: the commands by purpose, and each command's examples."""

import inspect
from dataclasses import dataclass
from typing import Any

from typer.core import TyperGroup

EXAMPLES_HEADING = "\n\nExamples:\n"


@dataclass(frozen=True)
class CommandHelp:
    """A command's docstring: a summary of one line, any further paragraphs, and then its examples."""

    text: str
    examples: list[str]

    @classmethod
    def of(cls, function: object) -> "CommandHelp":
        text, _, examples = (inspect.getdoc(function) or "").partition(EXAMPLES_HEADING)
        return cls(text, [line.strip() for line in examples.splitlines()])

    @property
    def summary(self) -> str:
        return self.text.partition("\n")[0]

    def write(self, formatter: Any) -> None:
        """The examples come before the long list of flags, and are never wrapped, so that they can be pasted."""
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(self.text)
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write(f"  {example}\n")


class GroupedCommands(TyperGroup):
    """Lists each command under its `rich_help_panel`, which typer's plain help would ignore."""

    def by_purpose(self) -> dict[str, list[Any]]:
        groups: dict[str, list[Any]] = {}
        for command in self.commands.values():
            groups.setdefault(getattr(command, "rich_help_panel", None) or "Commands", []).append(command)
        return groups

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for purpose, commands in self.by_purpose().items():
            with formatter.section(purpose):
                formatter.write_dl([(command.name.ljust(width), command.short_help) for command in commands])

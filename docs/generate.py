"""Writes the reference of commands, settings, forms and JSON from the code. `make generate` runs it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
import yaml
from pydantic import BaseModel

from rungway.cli.app import app
from rungway.providers.registry import PROVIDERS
from rungway.server.entries import FLOWS, read_entries
from rungway.settings.options import option_of
from rungway.settings.schema import OPTIONS, Schedule, Settings
from rungway.settings.template import as_yaml, comments_on, default_settings
from rungway.settings.validation import fields_of
from rungway.wording import in_turn

DOCS = Path(__file__).resolve().parent
ROOT: Any = typer.main.get_command(app)
NOTICE = "<!-- `make generate` writes this page. Edit the code that it describes. -->"
SHARED_BY = 5
"""A flag that this many commands take, with the same meaning, is explained once."""

COMMANDS_OPENING = """\
`rungway COMMAND --help` prints the same. `rungway --install-completion` sets up completion in bash, zsh or fish, for
commands, flags, their choices and the names of runs. RUN is a run's id, its name or its folder."""
SETTINGS_OPENING = """\
These are the keys of `rungway.yaml`, which `rungway init` writes with every default. Rungway reads that file, then the
`--config` file, then the flags, and each overrides the one before. Sections merge key by key, but a list replaces the
earlier list. A path is relative to its file, a key that is `null` counts as left out, and an unknown key is an error.
An edit does not reach a run that is under way. Only the project's own file sets the thresholds and `schedules`, or
loosens `before_full_ft`. To undo a key of `data` or `teacher` for one command, give its flag an empty value.

An amount may be written as `$1,500`, `5 USD` or `2,50`, but a bare `1,500` is refused as ambiguous."""
FORMS_OPENING = """\
These are the fields of each deployment's form in [Prefect's UI](../guides/prefect.md), and the parameters of
`prefect deployment run -p`. A field that you leave empty or unticked comes from the deployment, and otherwise from
`rungway.yaml`. Prefect stores them in clear, so put no secret in one."""
JSON_OPENING = """\
With `--json`, a command prints one document to standard output. Amounts of money are numbers, in dollars.
A command that fails before it has results prints only `error` and `exit_code`. In `a.b`, `a` is an object or a list of
objects."""


def current_texts() -> dict[Path, str]:
    pages = {
        "commands": _page("Commands", COMMANDS_OPENING, _commands()),
        "settings": _page("Settings", SETTINGS_OPENING, _settings()),
        "forms": _page("Deployments and their forms", FORMS_OPENING, _forms()),
        "json": _page("JSON output", JSON_OPENING, _json_documents()),
    }
    return {DOCS / "reference" / f"{name}.md": text for name, text in pages.items()}


def _page(title: str, opening: str, blocks: Iterable[str]) -> str:
    return "\n\n".join([NOTICE, f"# {title}", opening, *blocks]) + "\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _commands() -> Iterator[str]:
    groups = {purpose: dict(_with_subcommands(commands)) for purpose, commands in ROOT.by_purpose().items()}
    commands = {name: command for group in groups.values() for name, command in group.items()}
    uses = Counter(_flag_row(flag) for command in commands.values() for flag in _flags_of(command))
    shared = [row for row, count in uses.items() if count >= SHARED_BY]

    links = [(purpose, ", ".join(map(_link_to_command, group))) for purpose, group in groups.items()]
    yield _table(("Purpose", "Commands"), links)
    for name, command in commands.items():
        yield from _command(name, command, shared)
    yield "## Shared flags"
    yield _table(("Flag", "Meaning"), shared)


def _with_subcommands(commands: list[Any]) -> Iterator[tuple[str, Any]]:
    for command in commands:
        if hasattr(command, "commands"):
            yield from ((f"{command.name} {name}", inner) for name, inner in command.commands.items())
        else:
            yield command.name, command


def _link_to_command(name: str) -> str:
    return f"[{name}](#{name.replace(' ', '-')})"


def _command(name: str, command: Any, shared: list[tuple[str, str]]) -> Iterator[str]:
    yield f"## {name}"
    yield command.page.text
    yield "\n".join(["```sh", *command.page.examples, "```"])
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    rows = [(f"`{_argument_name(argument)}`", argument.help) for argument in arguments]
    rows += [row for row in map(_flag_row, _flags_of(command)) if row not in shared]
    if rows:
        yield _table(("Argument or flag", "Meaning"), rows)
    others = [f"`{flag.opts[0]}`" for flag in _flags_of(command) if _flag_row(flag) in shared]
    yield f"[Shared flags](#shared-flags): {', '.join(others)}."


def _argument_name(argument: Any) -> str:
    name = argument.name.upper()
    return str(argument.metavar or (name if argument.required else f"[{name}]"))


def _flags_of(command: Any) -> list[Any]:
    return [parameter for parameter in command.params if parameter.param_type_name == "option"]


def _flag_row(flag: Any) -> tuple[str, str]:
    value = f" {flag.metavar}" if flag.metavar else ""
    spellings = ", ".join(f"`{spelling}{value}`" for spelling in (*flag.opts, *flag.secondary_opts))
    meaning = flag.help
    if flag.required:
        meaning += " Required."
    elif flag.default:
        meaning += f" Default: {flag.default}."
    return spellings, meaning


def _settings() -> Iterator[str]:
    defaults = default_settings()
    shapes = fields_of(Settings)
    sections = [key for key, shape in shapes.items() if fields_of(shape)]
    header = "Key", "Default", "Flag", "Meaning"
    yield "## At the top level"
    yield _table(header, (_setting_row(None, key, defaults) for key in shapes if key not in sections))
    for section in sections:
        yield f"## {section}"
        values = getattr(defaults, section)
        yield _table(header, (_setting_row(section, key, values) for key in fields_of(shapes[section])))
    yield "## An entry of schedules"
    yield _entry_table(Schedule)
    for name, provider in PROVIDERS.items():
        yield f"## An entry of compute: {name}"
        yield _entry_table(provider.settings)


def _setting_row(section: str | None, key: str, values: object) -> tuple[str, ...]:
    meaning = " ".join(comments_on(section, key)).strip()
    return f"`{key}`", _default(getattr(values, key)), _flag_for(section, key), meaning


def _flag_for(section: str | None, key: str) -> str:
    """Other commands have flags that are named like a key, and mean something else."""
    flags = {flag.opts[0] for flag in _flags_of(ROOT.commands["sweep" if section == "sweep" else "run"])}
    for option in OPTIONS.values():
        if (option.section, option.field) == (section, key) and option.flag in flags and not option.about.is_argument:
            return f"`{option.flag}`"
    return ""


def _entry_table(model: type[BaseModel]) -> str:
    rows = []
    for key, field in model.model_fields.items():
        if key != "provider":
            default = "Required" if field.is_required() else _default(field.default)
            rows.append((f"`{key}`", default, option_of(None, key, field).help()))
    return _table(("Key", "Default", "Meaning"), rows)


def _default(value: object) -> str:
    is_unset = value is None or isinstance(value, BaseModel)
    return "" if is_unset else f"`{as_yaml(value)}`"


def _forms() -> Iterator[str]:
    deployments = read_entries().values()
    for flow in FLOWS:
        yield f"## {flow.name}"
        names = ", ".join(f"`{entry.label}`" for entry in deployments if entry.flow is flow)
        yield f"{names}: {flow.description or ''}"
        fields = flow.parameters.properties.items()
        yield _table(("Field", "Meaning"), ((f"`{name}`", field["description"]) for name, field in fields))


def _json_documents() -> Iterator[str]:
    """json_keys.yaml explains its own layout."""
    table = yaml.safe_load((DOCS / "json_keys.yaml").read_text(encoding="utf-8"))
    for title, entry in table["documents"].items():
        commands = in_turn([f"`{command}`" for command in entry["_commands"]])
        yield f"## {title}"
        yield f"From {commands}. {_description(entry)}".strip()
        yield _table(("Key", "Holds"), _json_rows(entry))
    yield "## Shared keys"
    for name, entry in table["shapes"].items():
        yield f"### {name.capitalize()}"
        yield _description(entry)
        yield _table(("Key", "Holds"), _json_rows(entry))


def _description(entry: dict[str, Any]) -> str:
    shape = entry.get("_shape")
    link = f"It has the keys under [{shape.capitalize()}](#{shape.replace(' ', '-')})." if shape else ""
    return f"{entry.get('_', '')} {link}".strip()


def _json_rows(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in entry.items():
        if key.startswith("_"):
            continue
        if isinstance(value, str):
            yield f"`{prefix}{key}`", value
        else:
            yield f"`{prefix}{key}`", _description(value)
            yield from _json_rows(value, f"{prefix}{key}.")


if __name__ == "__main__":
    for path, text in current_texts().items():
        path.write_text(text, encoding="utf-8")

"""The manual against the code."""

import re
import shlex

import pytest
import typer
import yaml

from rungway.cli.app import app
from rungway.failures import EXIT_CODES
from rungway.jobs.ending import STATUSES
from rungway.providers.registry import PROVIDERS
from rungway.settings.loading import load_config
from rungway.settings.schema import Settings
from rungway.settings.validation import fields_of
from tests.support import LINKED, REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "examples" / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
TEMPLATE = REPOSITORY / "rungway" / "template.yaml"
ROOT = typer.main.get_command(app)


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_every_command_is_listed():
    listed = set(re.findall(r"`(?:rungway )?(?:ledger )?([a-z]+)[ `]", page("commands.md").partition("##")[0]))
    assert {*ROOT.commands, *ROOT.commands["ledger"].commands} - {"ledger"} <= listed


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(REPOSITORY)))
def test_every_command_flag_setting_and_link_on_a_page_exists(path, tmp_path):
    text = path.read_text().replace("\\\n", " ")
    lines = [line for block in blocks(text, "sh") for line in block.splitlines() if line.startswith("rungway ")]
    for line in [*lines, *re.findall(r"`(rungway [a-z][^`]*)`", text)]:
        _, name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        command = ROOT.commands[name]
        command = command.commands[words[0]] if name == "ledger" else command
        known = {flag for parameter in command.params for flag in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(words))) <= known, line
    for block in (block for block in blocks(text, "yaml") if not block.startswith("-")):
        (tmp_path / "rungway.yaml").write_text(block)
        load_config(tmp_path)
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_readme_lists_every_page():
    table = PAGES[0].read_text().partition("## Documentation")[2]
    assert [path.name for path in PAGES[1:] if f"]({path.relative_to(REPOSITORY)})" not in table] == []


def test_every_exit_code_has_its_status_and_its_section():
    text = page("exit-codes.md")
    assert re.findall(r"^## (\d):", text, re.MULTILINE) == [str(code) for code, _ in EXIT_CODES]
    assert [status for status in STATUSES.values() if f"`{status}`" not in text] == []


def test_the_template_has_every_key_and_the_manual_every_section():
    def keys(shape):
        return {name: keys(inner) for name, inner in fields_of(shape).items()}

    def typed(section, shape):
        return {name: typed(section[name], inner) if inner else {} for name, inner in shape.items() if name in section}

    assert typed(yaml.safe_load(TEMPLATE.read_text()), keys(Settings)) == keys(Settings)
    assert [name for name in keys(Settings) if f"`{name}`" not in page("commands.md")] == []


@pytest.mark.parametrize("name", PROVIDERS)
def test_each_providers_keys_are_documented(name):
    text = page("providers.md")
    assert "Every entry takes `gpus`" in text.partition("\n## ")[0]
    section = text.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    missing = {key for key in fields_of(PROVIDERS[name].settings) if f"`{key}`" not in section}
    assert missing <= {"provider", "spot", "gpus"}


def test_the_deployments_and_their_parameters_are_documented():
    from rungway import deployments

    table = page("prefect.md").partition("## Deployments")[2].partition("## Schedules")[0]
    for entry in yaml.safe_load((REPOSITORY / "deployments" / "prefect.yaml").read_text())["deployments"]:
        flow = getattr(deployments, entry["entrypoint"].partition(":")[2])
        assert [
            word for word in (f"{flow.name}/{entry['name']}", *flow.parameters.properties) if f"`{word}`" not in table
        ] == []


def test_the_architecture_page_has_every_folder_and_names_only_what_exists():
    text, listed, above = page("architecture.md"), set(), []
    for indent, name in re.findall(r"^( *)(\S+)", text.split("```")[1], re.MULTILINE):
        above[len(indent) // 2 :] = [name]
        listed.add(REPOSITORY.joinpath(*above))
    folders = {path.parent for name in ("rungway", *LINKED) for path in (REPOSITORY / name).rglob("__init__.py")}
    assert folders - listed == set()
    named = {REPOSITORY / name for name in re.findall(r"`([\w/]+/\w+\.py)`", text)}
    assert {path for path in listed | named if not path.exists()} == set()

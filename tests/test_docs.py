"""The manual against the code."""

import re
import runpy
import shlex

import pytest
import typer
import yaml

from rungway.cli.app import app
from rungway.failures import EXIT_CODES
from rungway.jobs.ending import STATUSES
from rungway.settings.loading import load_config
from rungway.settings.schema import Settings
from rungway.settings.template import template_text
from rungway.settings.validation import fields_of
from tests.json_keys import TABLE, check_json_keys
from tests.manual import blocks
from tests.support import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [*sorted(REPOSITORY.glob("*.md")), REPOSITORY / "examples/README.md", *sorted(REPOSITORY.glob("docs/*/*.md"))]
ROOT = typer.main.get_command(app)
ODD_WORDS = r"\b(?:dear(?:er|est)|climb\w*|mend(?:s|ed)?|vouch\w*|learnt|pull(?:s|ed|ing)?(?! request))\b"

every_page = pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(REPOSITORY)))


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def without_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def anchors_in(path):
    headings = re.findall(r"^#+ (.*)", without_blocks(path.read_text()), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_generated_reference_is_current_and_explains_every_entry():
    for path, text in runpy.run_path(f"{REPOSITORY}/docs/generate.py")["current_texts"]().items():
        assert path.read_text() == text, "Run `make generate`."
        assert [line for line in text.splitlines() if line.endswith("|  |")] == []


def test_every_command_with_json_has_its_document_and_a_new_key_is_noticed():
    commands = ROOT.commands | {f"ledger {name}": inner for name, inner in ROOT.commands["ledger"].commands.items()}
    with_json = {name for name, command in commands.items() if any("--json" in flag.opts for flag in command.params)}
    assert {name for entry in TABLE["documents"].values() for name in entry["_commands"]} == with_json
    with pytest.raises(AssertionError, match=r"prints \['ship.rule.toy'\]"):
        check_json_keys(["rungway", "threshold", "--json"], '{"ship": {"rule": {"cutoff": 0.5, "toy": 1}}}')


@every_page
def test_every_command_flag_and_setting_on_a_page_exists(path, tmp_path):
    text = path.read_text().replace("\\\n", " ")
    lines = [line for block in blocks(text, "sh") for line in block.splitlines() if line.startswith("rungway ")]
    for line in [*lines, *re.findall(r"`(rungway [a-z][^`]*)`", text)]:
        _, name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
        command = ROOT.commands[name]
        command = command.commands[words[0]] if name == "ledger" else command
        known = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(words))) <= known, line
    for block in blocks(text, "yaml"):
        (tmp_path / "rungway.yaml").write_text(block)
        load_config(tmp_path)


@every_page
def test_every_link_and_picture_on_a_page_resolves(path):
    for link in re.findall(r'(?:\]\(|src=")(?!http)([^)"]+)', path.read_text()):
        target, _, anchor = link.partition("#")
        linked = path.parent / target if target else path
        assert linked.exists(), link
        assert not anchor or anchor in anchors_in(linked), link


@every_page
def test_a_page_uses_the_fields_words(path):
    without_quotations = re.sub(r'"\w+"', "", path.read_text())
    assert re.findall(ODD_WORDS, without_quotations, re.IGNORECASE) == []


def test_the_readme_lists_every_page():
    table = README.read_text().partition("## Documentation")[2]
    unlisted = [path for path in PAGES if f"]({path.relative_to(REPOSITORY)})" not in table]
    assert unlisted == [README]


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("docs/guides/*.md")), ids=lambda path: path.name)
def test_a_guide_begins_with_an_example(path):
    assert re.match(r"# .*\n\n```", path.read_text())


def test_every_exit_code_has_its_status_and_its_section():
    text = page("reference/exit-codes.md")
    assert re.findall(r"^## (\d):", text, re.MULTILINE) == [str(code) for code, _ in EXIT_CODES]
    assert [status for status in STATUSES.values() if f"`{status}`" not in text] == []


def test_the_template_has_every_key():
    def keys(shape):
        return {name: keys(inner) for name, inner in fields_of(shape).items()}

    def typed(section, shape):
        return {name: typed(section[name], inner) if inner else {} for name, inner in shape.items() if name in section}

    assert typed(yaml.safe_load(template_text()), keys(Settings)) == keys(Settings)


def test_the_architecture_page_has_every_package_and_names_only_what_exists():
    text, listed, above = page("design/architecture.md"), set(), []
    for indent, name in re.findall(r"^( *)(\S+)", blocks(text, "text")[0], re.MULTILINE):
        above[len(indent) // 2 :] = [name]
        listed.add(REPOSITORY.joinpath(*above))
    packages = {path.parent.resolve() for path in REPOSITORY.glob("rungway/*/__init__.py")}
    assert packages - {path.resolve() for path in listed} == set()
    named = {REPOSITORY / name for name in re.findall(r"`([\w/]+/\w+\.py)`", text)}
    assert {path for path in listed | named if not path.exists()} == set()

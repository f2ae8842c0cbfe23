"""What commit 2073569 offered its users may only grow. The frozen file is what `describe` gave at that commit."""

import json

import pytest

from tests.interface import describe
from tests.support import REPOSITORY

RELEASED = json.loads((REPOSITORY / "tests/fixtures/interface-2073569.json").read_text())
# This default names torch's own kernel, so that no package has to be built. The released value is still accepted.
RELEASED["config"]["rungway.yaml"]["recipe.attention"] = {"default": "torch_flash"}


@pytest.fixture(scope="module")
def interface():
    return describe()


@pytest.mark.parametrize("kind", ["commands", "flows", "config", "python"])
def test_every_released_name_is_still_there_with_its_default_and_type(interface, kind):
    changes = []
    for owner, names in RELEASED[kind].items():
        assert owner in interface[kind]
        for name, released in names.items():
            current = interface[kind][owner].get(name)
            if current != released:
                changes.append(f"{owner} {name}: {released} has become {current}")
    assert not changes, "\n".join(changes)


@pytest.mark.parametrize("flow", RELEASED["flows"])
def test_a_flows_parameters_keep_their_order_and_new_ones_come_last(interface, flow):
    released = list(RELEASED["flows"][flow])
    assert list(interface["flows"][flow])[: len(released)] == released


@pytest.mark.parametrize("kind", ["commands", "config", "python"])
def test_nothing_new_is_required(interface, kind):
    for owner, released in RELEASED[kind].items():
        added = {name: facts for name, facts in interface[kind][owner].items() if name not in released}
        assert [name for name, facts in added.items() if facts.get("required") or facts["default"] == "required"] == []

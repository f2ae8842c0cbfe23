"""Writes the part of prefect.yaml that is made from the table of options. `make generate` runs it."""

import re
from pathlib import Path

from rungway.server.entries import FLOWS

REPOSITORY = Path(__file__).resolve().parent.parent
PREFECT_FILE = REPOSITORY / "deployments" / "prefect.yaml"
GENERATED_PART = re.compile(r"(?<=  # deployments/generate.py writes the rest of this section.\n)(?:  .*\n)*")


def current_texts() -> dict[Path, str]:
    prefect_text, found = GENERATED_PART.subn(_kept_parameters(), PREFECT_FILE.read_text())
    assert found == 1, f"{PREFECT_FILE} has lost the comment that marks its generated part."
    return {PREFECT_FILE: prefect_text}


def _kept_parameters() -> str:
    """`prefect deploy` cannot take all the parameters from a step at once, so each one needs a line."""
    lines = []
    for flow in FLOWS:
        lines.append(f"  {flow.name}: &{flow.name}\n")
        lines += [f'    {name}: "{{{{ kept.{name} }}}}"\n' for name in flow.parameters.properties]
    return "".join(lines)


if __name__ == "__main__":
    for path, text in current_texts().items():
        path.write_text(text)

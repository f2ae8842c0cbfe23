"""How messages name options under a deployment, whose user has a form and no flags."""

from collections.abc import Collection

from rungway.data.settings import DataSettings
from rungway.settings.project import CONFIG_FILE
from rungway.settings.schema import Settings
from rungway.spelling import Spelling


class FormSpelling(Spelling):
    options_title = "Parameters"

    def __init__(self, fields: Collection[str]) -> None:
        """`fields` are the parameters of the flow that the user started."""
        self._fields = fields

    def option(self, flag: str, value: str | None) -> str:
        name, _, joined_value = flag.partition("=")
        return self.setting_for(name, value or joined_value) or super().option(flag, value)

    def resume(self, run_id: str, higher_cap: bool, rung: str | None) -> str:
        what = f"`train-rung/{rung}`" if rung else "a run"
        phrase = f"{what} with `run_id` set to {run_id}"
        return f"{phrase} and a higher `cap_usd`" if higher_cap else phrase

    def as_instruction(self, phrase: str) -> str:
        return f"start {phrase}"

    def setting_for(self, flag: str, value: str | None) -> str | None:
        """Names the flag's field or, if the form has none, its key in the project's file."""
        name = flag.removeprefix("--").replace("-", "_")
        assignment = f": {value}" if value else ""
        for field in (name, f"{name}_usd"):
            if field in self._fields:
                return f"`{field}{assignment}`"
        if name in DataSettings.model_fields:
            return f"`data.{name}{assignment}` in {CONFIG_FILE}"
        if name in Settings.model_fields:
            return f"`{name}{assignment}` in {CONFIG_FILE}"
        return None

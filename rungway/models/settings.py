"""The settings that choosing a model goes by."""

from typing import Protocol

from rungway.trainer.recipe import AskedRecipe


class ChoiceSettings(Protocol):
    """A run's configuration has all of these, under the names of rungway.yaml."""

    @property
    def model(self) -> str | list[str]: ...

    @property
    def recipe(self) -> AskedRecipe: ...

    @property
    def metric(self) -> str: ...

    @property
    def long_texts(self) -> str: ...

    @property
    def auto_minutes(self) -> float: ...

    @property
    def max_latency_ms(self) -> float | None: ...

    @property
    def label_names(self) -> bool: ...

"""The phrases of a verdict that tell its reader what to do next, which differ between a run and a fit in memory."""

from dataclasses import dataclass
from typing import Protocol

from rungway.spelling import option, resume
from rungway.trainer.runtime.model_spec import SHIP


class Hints(Protocol):
    def where_the_model_is(self) -> str | None: ...

    def add_rung(self, rung: str) -> str: ...

    def list_suspects(self) -> str | None: ...

    def use_folds(self) -> str: ...

    def abstain_more(self, than: float) -> str: ...


@dataclass(frozen=True)
class RunHints:
    run_id: str

    def where_the_model_is(self) -> str:
        return f"runs/{self.run_id}/{SHIP}"

    def add_rung(self, rung: str) -> str:
        return f"To add it: {resume(self.run_id, rung=rung, instruction=True)}"

    def list_suspects(self) -> str:
        return "`rungway audit DATA --out FILE` lists the suspects"

    def use_folds(self) -> str:
        return option("--folds", "5", quoted=True)

    @staticmethod
    def abstain_more(than: float) -> str:
        return f"give `rungway threshold` a --max-abstain above {than:g}"


class InMemoryHints:
    def where_the_model_is(self) -> None:
        return None

    def add_rung(self, rung: str) -> str:
        return f"To try it, add {rung!r} to `rungs`"

    def list_suspects(self) -> None:
        return None

    def use_folds(self) -> str:
        return "`folds=5`"

    def abstain_more(self, than: float) -> str:
        return f"set `max_abstain` above {than:g}"

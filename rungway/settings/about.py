"""What a field of the settings says about itself. It needs no pydantic, so that `rungway --help` starts without it."""

from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto


class FlagGroup(Enum):
    """Flags that go together. A command takes a whole group, and can take any other option by its name."""

    COLUMNS = auto()
    SPLITS = auto()
    SHEETS = auto()
    RULE = auto()
    LADDER = auto()


ROW_FLAGS = (FlagGroup.COLUMNS, FlagGroup.SPLITS, FlagGroup.SHEETS)
TEACHER_FLAGS = ("teacher", "teacher_url", "teacher_price")


class Form(Enum):
    """The forms that Prefect's UI draws for the flows."""

    LADDER = auto()
    TRAIN_RUNG = auto()
    SWEEP = auto()
    SMOKE = auto()
    LABEL = auto()
    DRIFT = auto()
    UPKEEP = auto()


TRAINING_FORMS = (Form.LADDER, Form.TRAIN_RUNG)
DATA_FORMS = (*TRAINING_FORMS, Form.SWEEP)
JOB_FORMS = (*DATA_FORMS, Form.SMOKE)
ROW_FORMS = (*DATA_FORMS, Form.LABEL)
TEXT_FORMS = (*ROW_FORMS, Form.DRIFT)
RUN_FORMS = (*JOB_FORMS, Form.LABEL)
TEACHER_FORMS = (*TRAINING_FORMS, Form.LABEL)


@dataclass(frozen=True)
class About:
    """Goes in a field's `Annotated`, and is all that it takes to offer the field as a flag, in forms and in schedules.

    The help serves every surface. It names another option as `{multi_label}`, which each surface spells in its own way.
    """

    help: str = ""
    _: KW_ONLY
    form_note: str = ""
    """Only the forms add this to the help."""
    template_note: str = ""
    """Only the template of rungway.yaml adds this to the help."""

    flag_group: FlagGroup | None = None
    forms: tuple[Form, ...] = ()
    schedulable: bool = True
    """A schedule takes each option of the `train-rung` form, unless this is false."""

    name: str | None = None
    """The name outside rungway.yaml, where that is not the field's."""
    form_name: str | None = None
    metavar: str = "NAME"
    opposite: str | None = None
    """The flag that turns a switch off again, if rungway.yaml has turned it on."""
    is_argument: bool = False
    """Commands take it by position, and not as a flag."""
    is_path: bool = False
    is_one_text: bool = False
    """Outside rungway.yaml it is entered as one text, whatever else the field can hold."""

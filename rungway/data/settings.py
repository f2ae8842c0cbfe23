"""The `data:` section of the configuration."""

import codecs
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from rungway.settings.about import DATA_FORMS, ROW_FORMS, RUN_FORMS, TEXT_FORMS, About, FlagGroup, Form
from rungway.settings.kinds import Section


def _listed(names: str | list[str] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else names


def _without_needless_list(names: str | list[str]) -> str | list[str] | None:
    if isinstance(names, str) or len(names) > 1:
        return names
    return names[0] if names else None


def _without_empty_names(names: str | list[str] | None) -> str | list[str] | None:
    return _without_needless_list([name for name in _listed(names) if name])


def _unset_if_empty(text: str | None) -> str | None:
    """An empty text is how a flag takes back what rungway.yaml has set."""
    return text or None


NameOrNames = Annotated[str | list[str], AfterValidator(_without_needless_list)]
OptionalText = Annotated[str | None, AfterValidator(_unset_if_empty)]
# A sweep or a schedule knows its earlier runs by a hash of the stored settings. A new field needs this mark, which
# keeps it out of them while it is unset, or every hash would change.
STORED_ONLY_IF_SET = Field(exclude_if=lambda value: not value)


class DataSettings(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    train: Annotated[
        str | None,
        About(
            "Labelled text: CSV, TSV, JSON, Parquet, .xlsx or fastText, packed or not; a folder; or hf://OWNER/NAME.",
            template_note="A folder may hold a folder for each class.",
            forms=RUN_FORMS,
            name="data",
            is_argument=True,
            is_path=True,
        ),
    ] = None
    test: Annotated[
        OptionalText,
        About(
            "Your own test file. Without one, test rows are split off.",
            flag_group=FlagGroup.SPLITS,
            forms=ROW_FORMS,
            metavar="FILE",
            is_path=True,
        ),
    ] = None
    validation: Annotated[
        OptionalText,
        STORED_ONLY_IF_SET,
        About(
            "Your own validation file. Without one, validation rows are split off.",
            flag_group=FlagGroup.SPLITS,
            forms=ROW_FORMS,
            metavar="FILE",
            is_path=True,
        ),
    ] = None
    labels: Annotated[
        str | list[str] | None,
        AfterValidator(_without_empty_names),
        STORED_ONLY_IF_SET,
        About(
            "A sheet of labels to lay over the data, or a folder of sheets.",
            flag_group=FlagGroup.SHEETS,
            forms=ROW_FORMS,
            metavar="SHEET",
            is_path=True,
        ),
    ] = None
    classes: Annotated[
        OptionalText,
        STORED_ONLY_IF_SET,
        About(
            "The classes that a sheet may name: one on each line, a table with label and description, or a model.",
            flag_group=FlagGroup.SHEETS,
            forms=ROW_FORMS,
            metavar="FILE",
            is_path=True,
        ),
    ] = None
    split_column: Annotated[
        OptionalText,
        STORED_ONLY_IF_SET,
        About(
            "The column that says train, validation or test for each row.",
            flag_group=FlagGroup.SPLITS,
            forms=ROW_FORMS,
        ),
    ] = None
    extends: Annotated[
        OptionalText,
        STORED_ONLY_IF_SET,
        About(
            "An earlier run, whose rows keep the side that they had.",
            flag_group=FlagGroup.SPLITS,
            forms=DATA_FORMS,
            metavar="RUN",
        ),
    ] = None
    text_column: Annotated[
        NameOrNames | None,
        About(
            "The column that holds the text, or several to join.",
            template_note="It is found by name unless you set it.",
            flag_group=FlagGroup.COLUMNS,
            forms=TEXT_FORMS,
        ),
    ] = None
    pair_column: Annotated[
        OptionalText,
        STORED_ONLY_IF_SET,
        About("The column that holds the second text of a pair.", flag_group=FlagGroup.COLUMNS, forms=TEXT_FORMS),
    ] = None
    label_column: Annotated[
        NameOrNames | None,
        About(
            "The column that holds the label; or with {multi_label}, a 0/1 column for each label.",
            flag_group=FlagGroup.COLUMNS,
            forms=ROW_FORMS,
        ),
    ] = None
    multi_label: Annotated[
        bool,
        STORED_ONLY_IF_SET,
        About(
            "A text may have any number of labels.",
            flag_group=FlagGroup.COLUMNS,
            forms=ROW_FORMS,
            opposite="--single-label",
        ),
    ] = False
    scores: Annotated[
        bool | None,
        Field(exclude_if=lambda value: value is None),
        About(
            "The labels are numbers to predict, such as stars or similarities.",
            template_note="With false, any numbers are classes.",
            flag_group=FlagGroup.COLUMNS,
            forms=ROW_FORMS,
            opposite="--no-scores",
        ),
    ] = None
    label_separator: Annotated[
        OptionalText,
        STORED_ONLY_IF_SET,
        About(
            "What stands between the labels in a cell. It is detected unless you set it.",
            flag_group=FlagGroup.COLUMNS,
            metavar="MARK",
        ),
    ] = None
    no_header: Annotated[
        bool,
        STORED_ONLY_IF_SET,
        About(
            "The first row is data, and the columns are called 1, 2 and so on.",
            flag_group=FlagGroup.COLUMNS,
            forms=TEXT_FORMS,
            opposite="--header",
        ),
    ] = False
    skip_empty: Annotated[
        bool,
        STORED_ONLY_IF_SET,
        About(
            "Leave out rows that lack their text or their label, instead of refusing them.",
            flag_group=FlagGroup.COLUMNS,
            opposite="--no-skip-empty",
        ),
    ] = False
    skip_label: Annotated[
        NameOrNames | None,
        STORED_ONLY_IF_SET,
        About("A label to leave out, or several.", flag_group=FlagGroup.COLUMNS, metavar="LABEL"),
    ] = None
    unknown_label: Annotated[
        OptionalText,
        STORED_ONLY_IF_SET,
        About(
            "The label of rows that belong to no class, and should be rejected.",
            flag_group=FlagGroup.COLUMNS,
            forms=ROW_FORMS,
            metavar="LABEL",
        ),
    ] = None
    test_fraction: Annotated[
        float,
        Field(ge=0, lt=1),
        About(
            "The share of rows to test on. With 0, the model is trained on every row and its score is cross-validated.",
            flag_group=FlagGroup.LADDER,
            forms=(Form.LADDER,),
            metavar="F",
        ),
    ] = 0.2
    validation_fraction: Annotated[
        float | None,
        Field(gt=0, lt=1),
        About("Unless you set it: a fifth of a small set, and 1,000 rows or 5% of a larger one."),
    ] = None
    folds: Annotated[int | None, Field(ge=2), About("Cross-validate over this many stratified folds.", metavar="K")] = (
        None
    )
    group_column: Annotated[OptionalText, About("Score on groups that the model has not seen, by this column.")] = None
    split_seed: Annotated[
        int, Field(ge=0), About("The seed of the test rows, and of the random rows that `label` draws.")
    ] = 42
    encoding: Annotated[
        str | None, About("The data's encoding, if it has no byte order mark and is not UTF-8 or Windows-1252.")
    ] = None

    @property
    def text_columns(self) -> list[str]:
        return _listed(self.text_column)

    @property
    def label_columns(self) -> list[str]:
        """Where each text has one label, only the column that was named last counts."""
        columns = _listed(self.label_column)
        return columns if self.multi_label else columns[-1:]

    @property
    def skipped_labels(self) -> list[str]:
        return _listed(self.skip_label)

    @property
    def sheets(self) -> list[str]:
        """Each is a file or a folder."""
        return _listed(self.labels)

    @property
    def files(self) -> list[str]:
        return [file for file in (self.train, self.validation, self.test) if file]

    @property
    def other_files(self) -> list[str]:
        """These are no sheets, even if they lie in a folder of sheets."""
        return [*self.files, self.classes] if self.classes else self.files

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if not name:
            return name
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try utf-8, cp1252 or shift_jis") from None

    @model_validator(mode="after")
    def _suits_the_kind_of_labels(self) -> Self:
        if self.label_separator and not self.multi_label:
            raise ValueError("label_separator is for multi_label data, so set that too")
        if self.unknown_label and self.multi_label:
            raise ValueError("unknown_label is for single-label data; in multi-label data, give such rows no label")
        if self.scores and (self.multi_label or self.unknown_label or self.classes):
            raise ValueError("with scores there are no classes, so leave out multi_label, unknown_label and classes")
        return self

"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Project = Annotated[
    Path | None, Option(metavar="DIR", help="The project. Default: the nearest folder upwards with a rungway.yaml.")
]
Config = Annotated[Path | None, Option(metavar="FILE", help="Settings to lay over the project's rungway.yaml.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document on standard output.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Spend money without asking.")]
Detach = Annotated[bool, Option("--detach", help="Go on in the background, so that the terminal can close.")]
Cap = Annotated[str | None, Option(metavar="USD", help="The most that the whole run may spend.")]
Provider = Annotated[str | None, Option(metavar="NAME", help="Use only this provider.")]

Data = Annotated[
    str | None, Argument(help="A CSV, TSV, JSON, JSON Lines or Parquet file, FILE.xlsx[#SHEET], or hf://OWNER/NAME.")
]
Test = Annotated[str | None, Option(metavar="FILE", help="Your own test set. Default: split one off.")]
TextColumn = Annotated[str | None, Option(metavar="NAME", help="The column that holds the text.")]
LabelColumn = Annotated[str | None, Option(metavar="NAME", help="The column that holds the label.")]
GroupColumn = Annotated[str | None, Option(metavar="NAME", help="Leave one group out at a time, by this column.")]
Folds = Annotated[int | None, Option(metavar="K", help="Cross-validate over K stratified folds.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The data's encoding, if it is not UTF-8.")]

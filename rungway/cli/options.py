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
Model = Annotated[str | None, Option(metavar="NAME", help="An encoder on the Hugging Face Hub, or a folder.")]
Rungs = Annotated[str | None, Option(metavar="A,B", help="Any of classical-floor, frozen-probe, lora and full-ft.")]
Seeds = Annotated[str | None, Option(metavar="1,2", help="Train once for each seed.")]
Strategy = Annotated[str | None, Option(metavar="NAME", help="How to choose an offer: ordered, cheapest or fastest.")]

Include = Annotated[
    list[str] | None, Option(metavar="PATH", help="Also upload this path or glob, though it is ignored.")
]
Requirements = Annotated[Path | None, Option(metavar="FILE", help="pip requirements to install first.")]
Secret = Annotated[list[str] | None, Option(metavar="NAME", help="Pass this environment variable.")]
Gpu = Annotated[list[str] | None, Option(metavar="NAME", help="Rent this GPU; repeat it to give an order.")]
Image = Annotated[str | None, Option(metavar="NAME", help="The container image on a rented machine.")]
NoProgress = Annotated[
    float | None, Option(metavar="N", help="Stop it when it neither prints nor writes for this long.")
]

"""The flows' parameters, described once for the UI's forms.

Text is optional by being empty, because the form hides any field that may be None behind a tab.
"""

from typing import Annotated

from pydantic import Field

from rungway.settings.kinds import GpuCount, Positive

Project = Annotated[str, Field(description="The project's folder. Other paths are relative to it.")]
Config = Annotated[
    str, Field(description="A file of settings to lay over rungway.yaml. It cannot change the thresholds.")
]
Data = Annotated[str, Field(description="A labelled file or folder, or hf://OWNER/NAME.")]
Test = Annotated[str, Field(description="A test file. Without one, test rows are split off.")]
Validation = Annotated[str, Field(description="A validation file. Without one, validation rows are split off.")]
TextColumn = Annotated[str | list[str], Field(description="The column that holds the text, or several to join.")]
PairColumn = Annotated[str, Field(description="The column that holds the second text of a pair.")]
LabelColumn = Annotated[str | list[str], Field(description="The column that holds the label, or one for each label.")]
SplitColumn = Annotated[str, Field(description="The column that says train, validation or test for each row.")]
MultiLabel = Annotated[bool, Field(description="A text may have any number of labels.")]
NoHeader = Annotated[bool, Field(description="The first row is data, and the columns are called 1, 2 and so on.")]
Extends = Annotated[str, Field(description="An earlier run, whose rows keep the side that they had.")]
Model = Annotated[str, Field(description="A model on the Hugging Face Hub, a folder, several to compare, or auto.")]
MaxLatency = Annotated[Positive | None, Field(description="The milliseconds that the shipped model may take a text.")]
Seeds = Annotated[str | int | list[int], Field(description="As in 1,2,3. Each seed trains once more.")]
Provider = Annotated[str, Field(description="Use only this provider: local, ssh, runpod or modal.")]
Gpus = Annotated[GpuCount | None, Field(description="The number of GPUs in each machine.")]
CAP_HELP = "The most that this run may spend, in dollars. The project's caps still apply."
Cap = Annotated[Annotated[float, Field(ge=0)] | None, Field(description=CAP_HELP)]
RunId = Annotated[str, Field(description="An earlier run's id, name or folder, to go on with its data and recipe.")]
Name = Annotated[str, Field(description="A name for the run, which then stands for its id in run_id and in commands.")]
Schedule = Annotated[str, Field(description="Set by a schedule of rungway.yaml. Leave it empty.")]
UnknownLabel = Annotated[str, Field(description="The label of rows that have no class, and should be turned away.")]
Share = Annotated[float, Field(ge=0, lt=1)] | None
MinPrecision = Annotated[Share, Field(description="Answer as many texts as possible at this precision, as in 0.98.")]
MaxFpr = Annotated[Share, Field(description="Give the positive label to at most this share of the other texts.")]
PositiveLabel = Annotated[str, Field(description="The one label that max_fpr or min_precision is about.")]
MaxAbstain = Annotated[Share, Field(description="Abstain on at most this share of the texts, the least sure ones.")]

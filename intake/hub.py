"""Hugging Face Hub datasets: `hf://OWNER/NAME[@REVISION][/FOLDER or FILE][#SPLIT]`.

The repository's files go through our own readers. The `datasets` package would turn a label such as "NA" into a
missing value.
"""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from intake.errors import DataError
from intake.files import SUFFIXES

PREFIX = "hf://"
ADDRESS = re.compile(
    r"hf://(?:datasets/)?(?P<repo>[^/@#]+/[^/@#]+)(?:@(?P<revision>[^/#]+))?(?:/(?P<path>[^#]*))?(?:#(?P<split>.+))?"
)
SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing"},
}
NOT_DATA = {"dataset_infos.json", "dataset_info.json", "dataset_dict.json", "state.json"}
# The Hub converts every public dataset, including those that only have a loading script, onto this branch.
CONVERTED = "refs/convert/parquet"


@dataclass(frozen=True)
class HubDataset:
    address: str
    repo: str
    commit: str
    files: list[str]
    named_split: str | None
    one_file: bool

    def split(self, default: str) -> list[str]:
        """The files of the split that the address names, else of `default`. Empty when there is no such split."""
        if self.one_file:
            return self.files
        name = self.named_split or default
        words = SPLIT_WORDS.get(name, {name.lower()})
        found = [file for file in self.files if words & _words(file)]
        if name == "train" and not any(_words(file) & known for file in self.files for known in SPLIT_WORDS.values()):
            found = self.files
        for suffix in SUFFIXES:  # some repositories hold the same rows in several formats
            if same_format := [file for file in found if file.lower().endswith(suffix)]:
                found = same_format
                break
        # Shards differ only in their numbering; anything else is another subset, which must not be mixed in.
        subsets = sorted({re.sub(r"\d+(-of-\d+)?(-[0-9a-f]{16})?(?=\.\w+$)", "*", file) for file in found})
        if len(subsets) > 1:
            raise DataError(
                f"{self.address}: there are several {name} sets ({', '.join(subsets[:10])}). "
                f"Add a folder or a file to the address, as in {PREFIX}{self.repo}/{found[0]}."
            )
        return found

    def download(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repo, file, repo_type="dataset", revision=self.commit))
        except OSError as error:
            raise DataError(f"{self.address}: could not download {file} ({_first_line(error)}).") from None


def open_dataset(address: str) -> HubDataset:
    match = ADDRESS.fullmatch(address)
    if not match:
        raise DataError(f"{address}: a Hub dataset is written {PREFIX}OWNER/NAME, as in {PREFIX}mteb/banking77.")
    repo, path = match["repo"], (match["path"] or "").strip("/")
    revision = match["revision"] and unquote(match["revision"])
    commit, files = _list_data_files(address, repo, revision)
    if not files and not revision:
        try:
            commit, files = _list_data_files(address, repo, CONVERTED)
        except DataError:
            files = []
    chosen = [file for file in files if not path or file == path or file.startswith(f"{path}/")]
    if not chosen:
        held = f" It has {', '.join(files[:10])}." if files else ""
        raise DataError(f"{address}: no CSV, TSV, JSON or Parquet file is there.{held}")
    return HubDataset(address, repo, commit, chosen, match["split"], one_file=chosen == [path])


def _list_data_files(address: str, repo: str, revision: str | None) -> tuple[str, list[str]]:
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError

    try:
        info = HfApi().dataset_info(repo, revision=revision, timeout=30)
    except RepositoryNotFoundError:
        raise DataError(
            f"{address}: the Hub has no such dataset. If it is private or gated, set HF_TOKEN or run `hf auth login`."
        ) from None
    except Exception as error:  # the client's transport errors differ between its versions
        raise DataError(f"{address}: the Hub did not list the dataset ({_first_line(error)}).") from None
    names = sorted(sibling.rfilename for sibling in info.siblings or [])
    files = [name for name in names if name.lower().endswith(SUFFIXES) and PurePosixPath(name).name not in NOT_DATA]
    return str(info.sha), files


def _words(file: str) -> set[str]:
    return {*re.split(r"[^a-z]+", file.lower()), *re.split(r"[/.-]", file.lower())}


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]

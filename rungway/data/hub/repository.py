"""One commit of a dataset's repository. Every request to the Hub is made here."""

import re
from pathlib import Path
from urllib.parse import quote

from rungway.data.errors import DataError

PREFIX = "hf://"
ENDING = re.compile(r"\.(parquet|jsonl?|ndjson|csv|tsv)(\.(gz|bz2|xz|zip))?$|\.zip$", re.IGNORECASE)
NOT_DATA = {"dataset_infos.json", "dataset_info.json", "dataset_dict.json", "state.json"}


class Repository:
    def __init__(self, address: str, name: str, revision: str) -> None:
        from huggingface_hub import HfApi, errors

        try:
            info = HfApi().dataset_info(name, revision=revision or None, timeout=30)
        except errors.RepositoryNotFoundError:
            advice = "If it is private, set HF_TOKEN or run `hf auth login`."
            raise DataError(f"{address}: the Hub has no such dataset. {advice}") from None
        except Exception as error:  # The client's transport errors differ between its versions.
            raise DataError(f"{address}: the Hub did not list the dataset ({first_line(error)}).") from None
        self.address = address
        self.name = name
        self.commit = str(info.sha)
        self.root = f"{PREFIX}{name}@{quote(revision, safe='')}" if revision else f"{PREFIX}{name}"
        self.files = sorted(file.rfilename for file in info.siblings or [] if stays_inside(file.rfilename))
        self.tables = [file for file in self.files if ending(file) and Path(file).name not in NOT_DATA]

    def download(self, file: str) -> Path:
        from huggingface_hub import constants, errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file, repo_type="dataset", revision=self.commit))
        except errors.GatedRepoError:  # Anyone may list such a dataset, so this shows only here.
            raise DataError(
                f"{self.address}: the dataset is gated. Accept its terms at {constants.ENDPOINT}/datasets/{self.name}, "
                "and set HF_TOKEN or run `hf auth login`."
            ) from None
        except Exception as error:  # Transport errors are no OSError, and differ between the client's versions.
            advice = "Check the connection and the room on the disk, and try again."
            raise DataError(f"{self.address}: could not download {file} ({first_line(error)}). {advice}") from None


def ending(file: str) -> str:
    match = ENDING.search(file)
    return match[0].lower() if match else ""


def stays_inside(path: str) -> bool:
    return not path.startswith("/") and ".." not in path.split("/")


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]

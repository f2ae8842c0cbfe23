"""What we use of other packages that they do not promise. pyproject.toml bounds them to the versions that pass here."""

import inspect
import sys

import openpyxl
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModel

from rungway.server.launching import EMBEDDED
from rungway.trainer.recipe import Recipe
from rungway.trainer.speed.adapters import projections, with_adapters
from rungway.trainer.speed.packing import packed_varlen
from tests.data.helpers import saved, workbook

PREFECTS_APP = """
from prefect.server.api.server import create_app
import prefect.server.api.server as server
asked = []
real = server.create_ui_app
server.create_ui_app = lambda ephemeral: asked.append(ephemeral) or real(ephemeral)
print(callable(create_app()), *asked)
"""


@pytest.mark.parametrize(("environment", "ephemeral"), [({}, False), (EMBEDDED, True)])
def test_prefects_app_is_made_without_arguments_and_reads_its_ephemeral_variable(project, environment, ephemeral):
    project.env.update(environment, PREFECT_SERVER_UI_ENABLED="false")
    assert project.run("-c", PREFECTS_APP, program=[sys.executable]).stdout.split() == ["True", str(ephemeral)]


def test_prefects_workers_can_be_drained_within_a_time():
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        assert inspect.ismethod(worker.drain_all)
        assert "timeout" in inspect.signature(worker.drain_all).parameters


def test_the_names_that_prefect_makes_up_are_known_by_coolnames_words():
    from prefect.utilities.names import generate_slug

    from rungway.tasks.flow_run_names import is_made_up

    assert [name for name in (generate_slug(2) for _ in range(300)) if not is_made_up(name)] == []
    assert not any(map(is_made_up, ("first-try", "tickets", "amber-fox-2")))


RETRIED_FLOW = """
import sys
from prefect import flow
from prefect.context import FlowRunContext
from rungway.flows.chain import retrying_only_what_may_pass
from rungway.errors import JobError, TransientJobError

@flow(retries=2)
def failing(final):
    with retrying_only_what_may_pass():
        raise (JobError if final else TransientJobError)("no")

print(*(failing(final, return_state=True).state_details.flow_run_id for final in (True, False)))
"""


def test_prefect_honours_a_flow_run_that_takes_away_its_own_retries(served, server):
    script = served.write("retried.py", RETRIED_FLOW)
    served.env["PREFECT_LOGGING_LEVEL"] = "CRITICAL"
    flow_runs = served.run(script, program=[sys.executable]).stdout.split()
    assert [server.get(f"flow_runs/{each}")["run_count"] for each in flow_runs] == [1, 3]


def test_our_forward_pass_is_that_of_pefts_own_layers(tiny_model):
    ours, base = with_adapters(AutoModel.from_pretrained(tiny_model), Recipe()), AutoModel.from_pretrained(tiny_model)
    theirs = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, lora_dropout=0.1, target_modules=projections(base)))
    for name, parameter in ours.named_parameters():
        if "lora_B" in name:  # they start at zero, where any scale would pass
            torch.nn.init.normal_(parameter)
    theirs.load_state_dict(ours.state_dict())
    ids = torch.arange(5, 15)[None]
    torch.testing.assert_close(*(model.eval()(ids).last_hidden_state for model in (ours, theirs)), atol=1e-4, rtol=0)


def test_torch_scales_a_list_of_tensors_in_place():
    gradients = [torch.ones(2), torch.ones(3, 1)]
    torch._foreach_mul_(gradients, 0.5)
    assert [each.sum().item() for each in gradients] == [1, 1.5]


def test_torchs_flash_attention_takes_rows_end_to_end_with_dropout_and_a_window():
    """A tensor without data reaches torch's own check of the arguments, which needs no GPU."""
    q = torch.empty(1, 2, 12, 8, dtype=torch.bfloat16, device="meta", requires_grad=True)
    bounds = torch.empty(3, dtype=torch.int32, device="meta")
    output, _ = packed_varlen(None, q, q, q, None, cu_seq_lens_q=bounds, max_length_q=7, dropout=0.1, sliding_window=3)
    assert (output.shape, output.requires_grad) == ((1, 12, 2, 8), True)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
def test_onednn_multiplies_as_torch_does():
    from rungway.trainer.speed.cpu import _times_transposed

    inputs, weight, bias = torch.randn(3, 4), torch.randn(2, 4), torch.randn(2)
    torch.testing.assert_close(
        _times_transposed(inputs, weight, bias), torch.nn.functional.linear(inputs, weight, bias)
    )


def test_openpyxl_gives_the_xml_of_a_sheet(tmp_path):
    book = openpyxl.load_workbook(saved(workbook(Data=[(7,)]), tmp_path / "a.xlsx"), read_only=True)
    with book.worksheets[0]._get_source() as xml:
        assert b"<v>7</v>" in xml.read()


def test_datasets_resolves_a_readme_and_file_names_outside_its_loaders(tmp_path):
    from datasets.data_files import get_data_patterns, resolve_pattern, sanitize_patterns
    from datasets.info import DatasetInfosDict
    from datasets.utils.metadata import MetadataConfigs
    from huggingface_hub import DatasetCardData

    features = [{"name": "label", "dtype": {"class_label": {"names": ["NA"]}}}]
    card = DatasetCardData(configs=[{"config_name": "en", "data_files": "*.csv"}], dataset_info={"features": features})
    (tmp_path / "rows.tsv").touch()
    assert get_data_patterns(str(tmp_path)) == {"train": ["**"]}
    (tmp_path / "dev.csv").touch()
    assert MetadataConfigs.from_dataset_card_data(card).get_default_config_name() == "en"
    assert DatasetInfosDict.from_dataset_card_data(card)["default"].features["label"].names == ["NA"]
    assert sanitize_patterns("*.csv") == {"train": ["*.csv"]}
    assert list(get_data_patterns(str(tmp_path))) == ["validation"]
    assert resolve_pattern("*.csv", str(tmp_path)) == [str(tmp_path / "dev.csv")]

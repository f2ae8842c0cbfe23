"""A model's folder is data: it may be damaged, or come from anyone."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from rungway import Classifier, RungwayError
from rungway.jobs.run import Run
from rungway.ladder.work import LadderWork
from rungway.models import selection
from rungway.trainer.errors import SetupError
from rungway.trainer.inference import SavedModel
from rungway.trainer.rungs.table import RUNGS
from tests.ladder.helpers import all_parts, export, from_the_card, ship, with_rule
from tests.support import labelled_rows, write_csv

TEXTS = [text for text, _ in labelled_rows(12, seed=3)]
ENCODER, ADAPTER = "parts/full-ft/encoder", "parts/lora/adapter"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model):
    recipe = {"epochs": 1, "tfidf_c": 2, "probe_c": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "choose", all_parts)
        settings = {"rungs": list(RUNGS), "model": str(tiny_model), "recipe": recipe, "max_abstain": 0.2}
        return ship(tmp_path_factory.mktemp("folders"), "run", labelled_rows(90), **settings)[1].path


@pytest.fixture(scope="module")
def expected(trained):
    return Classifier(trained).answers(TEXTS)


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained / "ship", tmp_path / "inbox" / "model")


@pytest.fixture
def unsummed(model):
    """As an earlier release stored it, or as a sender who has edited it would."""
    for path in model.rglob("classifier.json"):
        edit(path, lambda about: about.update(format_version=1, checksums=None))
    return model


def edit(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


def edit_weights(path, change):
    change(weights := {name: tensor.clone() for name, tensor in load_file(path).items()})
    save_file(weights, path)


def zero_after(path, kept):
    content = path.read_bytes()
    path.write_bytes(content[:kept].ljust(len(content), b"\0"))


def drop_last_layer(weights):
    for name in [name for name in weights if "layer.1." in name]:
        del weights[name]


def as_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def other_terms(features):
    del features["vectorizers"][0]


DAMAGE = {
    "no tokenizer": (lambda model: (model / ENCODER / "tokenizer.json").unlink(), "tokenizer.json"),
    "no tokenizer settings": (lambda model: (model / ENCODER / "tokenizer_config.json").unlink(), "tokenizer_config"),
    "a layer short": (lambda model: edit_weights(model / ENCODER / "model.safetensors", drop_last_layer), "encoder"),
    "an adapter short": (
        lambda model: edit_weights(model / ADAPTER / "adapter_model.safetensors", drop_last_layer),
        "adapter_model",
    ),
    "zeros in a head": (lambda model: zero_after(model / "parts/classical-floor/head.safetensors", 2000), "head"),
    "zeros at its very end": (lambda model: zero_after(model / "parts/lora/head.safetensors", -80), "head"),
    "zeros in an encoder": (lambda model: zero_after(model / ENCODER / "model.safetensors", 40_000), "model.safe"),
    "cut short": (lambda model: os.truncate(model / ENCODER / "model.safetensors", 40_000), "model.safetensors"),
    "a pickle": (lambda model: as_pickle(model / ENCODER), "model.safetensors is missing"),
    "not a number": (
        lambda model: edit_weights(model / "parts/lora/head.safetensors", lambda head: head["bias"].fill_(np.nan)),
        "head.safetensors",
    ),
    "other terms": (lambda model: edit(model / "parts/classical-floor/tfidf.json", other_terms), "model"),
    "no prototypes": (lambda model: (model / "neighbours.npz").unlink(), "neighbours.npz"),
    "no part": (lambda model: shutil.rmtree(model / "parts/frozen-probe"), "frozen-probe"),
}


@pytest.mark.parametrize("kind", ["model", "unsummed"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_with_or_without_checksums(request, kind, damage):
    (strike, named), model = DAMAGE[damage], request.getfixturevalue(kind)
    strike(model)
    with pytest.raises(RungwayError, match=named):
        Classifier(model)


def test_checksums_find_one_changed_bit_and_leave_the_card_and_the_evidence_free(model, expected):
    (model / "README.md").write_text("Ours.")
    (model / "evidence.json").unlink()
    assert Classifier(model).answers(TEXTS) == expected
    content = bytearray((head := model / "parts/frozen-probe/head.safetensors").read_bytes())
    content[-4] ^= 1
    head.write_bytes(content)
    for folder in (model, head.parent):
        with pytest.raises(RungwayError, match=r"head\.safetensors has been damaged or changed"):
            Classifier(folder)


def test_a_changed_number_in_the_description_is_found_and_its_layout_is_free(model, expected):
    edit(model / "classifier.json", lambda about: None)
    assert Classifier(model).answers(TEXTS) == expected
    edit(model / "classifier.json", lambda about: about.update(bias=[9, 0, 0]))
    with pytest.raises(RungwayError, match=r"classifier\.json has been damaged or changed"):
        Classifier(model)


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("", lambda about: about.pop("labels"), "labels"),
        ("", lambda about: about["labels"].pop(), "bias"),
        ("", lambda about: about.update(parts={"a": 1}), "parts"),
        ("", lambda about: about["parts"][0].update(weight=float("nan")), "parts"),
        ("", lambda about: about["parts"][0].update(folder="../../outside"), "parts"),
        ("", lambda about: about["parts"][0].update(folder="/outside"), "parts"),
        ("", lambda about: about.update(divisors=[1, 0, 1]), "divisors"),
        ("", lambda about: about.update(inputs=["text"]), "inputs"),
        ("", lambda about: about["rule"]["abstention"].update(part="none"), "rule"),
        ("", lambda about: about.update(rule={"cutoffs": {"none": 0.5}}), "rule"),
        ("", lambda about: about.update(format_version="1"), "format_version"),
        ("", lambda about: about.update(format_version=3), "newer Rungway"),
        ("parts/lora", lambda about: about["labels"].reverse(), "other labels"),
        ("parts/lora", lambda about: about.update(model=None), "model"),
        ("parts/lora", lambda about: about["pooling"].update(layers=["Module"]), "pooling"),
    ],
)
def test_a_description_of_the_wrong_shape_is_refused_by_its_key(unsummed, file, change, named):
    edit(unsummed / file / "classifier.json", change)
    with pytest.raises(RungwayError, match=named):
        Classifier(unsummed)


@pytest.mark.parametrize("content", [b"", b"[]", b"null", b"\xff\xfe{", b"[" * 100_000])
def test_a_description_that_is_no_object_is_called_damaged(model, content):
    (model / "classifier.json").write_bytes(content)
    with pytest.raises(RungwayError, match=r"classifier\.json is damaged"):
        Classifier(model)


@pytest.mark.parametrize("name", ["parts/lora", "parts/classical-floor/tfidf.json"])
def test_a_link_out_of_the_folder_is_not_followed(model, name):
    (model / name).symlink_to((model / name).rename(model.parent / "outside"))
    with pytest.raises(RungwayError, match="leads out of the model's folder"):
        Classifier(model)


def test_a_download_from_the_hub_whose_files_are_all_links_loads(model, expected, tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    for number, path in enumerate([path for path in model.rglob("*") if path.is_file()]):
        path.symlink_to(path.rename(blobs / str(number)))
    assert Classifier(model).answers(TEXTS) == expected


def test_settings_cannot_name_a_file_outside_or_a_base_model_inside(unsummed, tiny_model):
    probe = unsummed / "parts/frozen-probe"
    as_pickle(shutil.copytree(tiny_model, probe / "base"))
    edit(probe / "classifier.json", lambda about: about["model"].update(name=str(probe / "base"), revision="main"))
    with pytest.raises(RungwayError, match="holds its own base model"):
        Classifier(probe)
    (private := unsummed.parent / "private.txt").write_text("\n".join("abcdefghij"))
    edit(unsummed / ENCODER / "tokenizer_config.json", lambda settings: settings.update(vocab=str(private)))
    with pytest.raises(RungwayError, match="names a file outside"):
        Classifier(unsummed / "parts/full-ft")


def test_no_code_that_the_folder_names_is_run_or_exported(unsummed, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(unsummed / ENCODER)
    ran = tmp_path / "ran"
    code = f"open({str(ran)!r}, 'w')\nfrom transformers import BertTokenizer as Theirs\n"
    (unsummed / ENCODER / "theirs.py").write_text(code)
    theirs = f"{unsummed / ENCODER}--theirs.Theirs"
    named = {"auto_map": {"AutoTokenizer": [theirs, theirs], "AutoModel": theirs}, "tokenizer_class": "Theirs"}
    edit(unsummed / ENCODER / "tokenizer_config.json", lambda settings: settings.update(auto_map=named["auto_map"]))
    edit(unsummed / ENCODER / "config.json", lambda config: config.update(named, attn_implementation="their/kernel"))
    megatron = {"megatron_config": {"size": 1}, "megatron_core": "theirs"}
    edit(unsummed / ADAPTER / "adapter_config.json", lambda config: config.update(megatron))
    assert Classifier(unsummed).answers(TEXTS) == expected

    texts = write_csv(tmp_path / "texts.csv", labelled_rows(5))
    export(unsummed / "parts/full-ft", out := tmp_path / "out", "transformers", texts=texts)
    assert not ran.exists()
    assert [path.name for path in out.rglob("*.json") if "theirs.Theirs" in path.read_text()] == []


def test_a_folders_own_script_is_never_run_or_passed_on(trained, expected, tmp_path):
    run = shutil.copytree(trained, tmp_path / "runs" / "run")
    ran = tmp_path / "ran"
    edited = f"open({str(ran)!r}, 'w')\n"
    for folder in (run / "ship", run / "lora/model", run / "classical-floor/model"):
        (folder / "predict.py").write_text(edited)
        (folder / "__pycache__").mkdir(exist_ok=True)
        (folder / "__pycache__/predict.pyc").write_text(edited)
    assert Classifier(run).answers(TEXTS) == expected

    def scripts_in(folder):
        return {path.relative_to(folder).as_posix(): path.read_text() != edited for path in folder.rglob("*.py*")}

    export(run / "classical-floor", tmp_path / "out")
    with_rule(run, max_abstain=0.1)
    SavedModel.open(run / "lora").as_part().save(tmp_path / "part")
    assert scripts_in(tmp_path / "out") == scripts_in(run / "ship") == {"predict.py": True}
    assert scripts_in(tmp_path / "part") == {}
    assert not ran.exists()


def test_the_cards_code_abstains_alike_and_refuses_damage(model, expected):
    answers = from_the_card(model).answers(TEXTS)
    assert answers == [answer | {"confidence": pytest.approx(answer["confidence"], abs=1e-4)} for answer in expected]
    zero_after(model / "parts/lora/head.safetensors", -4)
    with pytest.raises(ValueError, match=r"head\.safetensors does not match its checksum"):
        from_the_card(model)


def test_a_damaged_model_gets_no_new_checksums_and_resume_builds_it_again(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "runs" / "run")
    zero_after(run / "ship/parts/lora/head.safetensors", -4)
    zero_after(run / "full-ft/model/head.safetensors", -4)
    assert LadderWork(Run.open(tmp_path, "run")).spare_files() == {}
    with pytest.raises(SetupError, match="damaged or changed"):
        with_rule(run, max_abstain=0.1)
    (work := LadderWork(Run.open(tmp_path, "run").configure())).ship()
    work.conclude()
    assert "full-ft was no candidate" in work.results()["ship"]["notes"][0]
    assert len(Classifier(run).answers(TEXTS)) == len(TEXTS)


def test_what_an_editor_leaves_in_a_model_is_no_part_of_it(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "runs" / "run")
    (hidden := run / "ship/parts/lora/.ipynb_checkpoints").mkdir()
    (hidden / "classifier-checkpoint.json").write_text("{}")
    with_rule(run, max_abstain=0)
    assert Classifier(run).predict(TEXTS) == Classifier(trained).predict(TEXTS)


def test_threads_may_share_a_classifier(trained, expected):
    model = Classifier(trained)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(model.answers, [TEXTS] * 8)) == [expected] * 8

"""An export answers as its model does, in a process that can import neither Rungway nor what it does not require."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sentence_transformers.sentence_transformer import modules
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    T5EncoderModel,
    pipeline,
)

from rungway import Classifier
from rungway.data.settings import DataSettings
from rungway.errors import ConfigError, ExportError
from rungway.models import selection
from rungway.models.export.saved import SavedExport
from rungway.predicting import predict_file
from tests.ladder.helpers import KINDS, all_parts, code_in_card, export, from_the_card, hard_rows, ship
from tests.support import REPOSITORY, labelled_rows, read_lines, write_csv
from tests.trainer.encoders import NARROW, sentence_model, with_tokenizer

FLOOR = {"rungs": ["classical-floor"], "recipe": {"tfidf_c": 2}}
AWKWARD = ["RAIN, rain;\train!", "a", "soup\nand tea ", "Ünï ǅ İ 雨が降る बारिश है 🙂", "goal match " * 200]
INSTALLED = {
    *("rungway", "trainer", "torch", "transformers", "sklearn", "scipy"),
    *("safetensors", "huggingface_hub", "onnxruntime", "tokenizers"),
}
WITHOUT = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture(autouse=True)
def _own_modules_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", cache := str(tmp_path / "modules"))
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", cache)


@pytest.fixture(scope="module")
def floor(tmp_path_factory):
    rows = hard_rows(150) + [(f"{text} 雨が降る बारिश है", label) for text, label in labelled_rows(9)]
    return ship(tmp_path_factory.mktemp("floor"), "run", rows, max_abstain=0.3, **FLOOR)[1].path


def required_by(folder):
    """An export lists its packages in a file, and a model's folder in its card."""
    if (folder / "requirements.txt").exists():
        return re.findall(r"^\w+", (folder / "requirements.txt").read_text(), re.MULTILINE)
    return re.search("pip install (.*)", (folder / "README.md").read_text())[1].split()


def script(out, lines, *flags):
    absent = INSTALLED - set(required_by(out))
    command = [sys.executable, "-I", "-c", WITHOUT, " ".join(absent), out / "predict.py", *flags]
    done = subprocess.run(command, input=lines, capture_output=True, env={}, check=False)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return list(map(json.loads, done.stdout.splitlines())), done.returncode


def roughly(answers, tolerance=1e-4):
    return [answer | {"confidence": pytest.approx(answer["confidence"], abs=tolerance)} for answer in answers]


def assert_answers_alike(model, out, rows, tolerance=1e-4):
    found, code = script(out, "\n".join(map(json.dumps, rows)).encode(), "--json", "--probabilities")
    original = Classifier(model)
    shares = [answer.pop("probabilities") for answer in found]
    np.testing.assert_allclose(pd.DataFrame(shares), pd.DataFrame(original.probabilities(rows)), atol=tolerance)
    assert (original.answers(rows), code) == (roughly(found, tolerance), 0)


def without_its_code(export_folder, copy):
    """Copies an export, whose settings then name code that is not there."""
    shutil.copytree(export_folder, copy, ignore=shutil.ignore_patterns("*.py"))
    if (copy / "config.json").exists():
        config = json.loads((copy / "config.json").read_text())
        for encoder in config["encoders"].values():
            encoder["config"] |= {"auto_map": {"AutoModel": "theirs.Theirs"}, "attn_implementation": "theirs"}
        (copy / "config.json").write_text(json.dumps(config))
    return copy


def test_tfidf_needs_only_numpy_and_abstains_alike(floor, tmp_path):
    done = export(floor, out := tmp_path / "out")
    assert (done["agreement"], done["rows"], (out / "requirements.txt").read_text()) == (1, 32, "numpy>=2\n")
    texts = AWKWARD + [text for text, _ in hard_rows(30, seed=1)]
    assert {answer["abstained"] for answer in Classifier(floor).answers(texts)} == {True, False}
    assert_answers_alike(floor, out, texts)


def test_python_predict_an_export_and_a_card_treat_awkward_rows_alike(floor, tmp_path):
    without_text = [None, "", " \t\n", "\u00a0"]
    whole_characters = [*without_text, "NaN", *AWKWARD]
    rows = [*whole_characters, "rain \ud83d storm", "\udc00"]
    expected = Classifier(floor).answers(rows)
    assert expected[: len(without_text)] == [dict.fromkeys(["prediction", "confidence", "abstained"])] * 4
    assert None not in [answer["prediction"] for answer in expected[len(without_text) :]]

    # A file that holds half of a character is refused as it is read, so no such row reaches the model that way.
    table = tmp_path / "rows.jsonl"
    table.write_text("".join(json.dumps({"id": 1, "text": row}) + "\n" for row in whole_characters))
    predict_file(floor, str(table), tmp_path / "answers.jsonl", DataSettings(), verbatim=True)
    predicted = [{key: line[key] for key in expected[0]} for line in read_lines(tmp_path / "answers.jsonl")]
    assert predicted == roughly(expected[: len(whole_characters)])

    export(floor, out := tmp_path / "out")
    lines = "\n".join(map(json.dumps, rows)).encode()
    for folder in (out, floor / "ship"):
        assert script(folder, lines, "--json") == (roughly(expected), 0)
        assert from_the_card(folder).answers(rows) == roughly(expected)

    for wrong_shape in (7, ("rain", "soup"), {"subject": "rain"}, b"rain"):
        for model in (Classifier(floor), from_the_card(out), from_the_card(floor / "ship")):
            with pytest.raises(ValueError, match="The model takes") as raised:
                model.answers([wrong_shape])
            assert raised.type.__name__ == "NotATextError"  # answer script has its own copy of the class


def test_every_line_gets_its_own_answer(floor, tmp_path):
    export(floor, out := tmp_path / "out")
    found, code = script(out, "\ufeffrain storm\r\n\r\nsoup\ttea\x0bcake\n".encode() + b"\xff\ngoal team")
    assert [answer["prediction"] for answer in found] == ["NA", None, "01", None, "1.0"]
    assert (["error" in answer for answer in found], code) == ([False, False, False, True, False], 1)
    found, code = script(out, "rain\r\nsoup\r\n".encode("utf-16"))
    assert ({answer["prediction"] for answer in found}, code) == ({None}, 1)


def test_a_line_on_a_pipe_is_answered_at_once_and_lines_are_counted_across_reads(floor, tmp_path):
    export(floor, out := tmp_path / "out")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, out / "predict.py", "--top", "2"], bufsize=0, **pipes) as process:
        process.stdin.write(b"rain storm\nsoup t")
        first = json.loads(process.stdout.readline())
        others, errors = process.communicate(b"ea\n\xff\n")
    second, unread = map(json.loads, others.splitlines())
    for answer, shares in zip(
        (first, second), Classifier(floor).probabilities(["rain storm", "soup tea"]), strict=True
    ):
        likeliest = sorted(shares, key=shares.get, reverse=True)[:2]
        assert list(answer["probabilities"].items()) == [(label, pytest.approx(shares[label])) for label in likeliest]
    assert (unread["probabilities"], errors.decode().partition(":")[0]) == ({}, "Line 3")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["onnx", "onnx-int8"])
def test_an_answer_does_not_depend_on_the_texts_beside_it(tmp_path, tiny_model, form):
    run = ship(tmp_path, "run", labelled_rows(110), rungs=["frozen-probe"], model=str(tiny_model))[1].path
    export(run, out := tmp_path / "out", form)
    texts = [
        *AWKWARD[:-1],
        *(" ".join(text.split()[: 1 + number % 7]) for number, (text, _) in enumerate(hard_rows(200))),
    ]
    for model in (from_the_card(out), from_the_card(run / "ship")):
        assert model.answers(texts) == roughly([model.answer(text) for text in texts], 1e-3)


def test_several_columns_come_by_tabs_as_a_list_or_by_name(tmp_path):
    rows = [(*text.split(" ", 1), label) for text, label in labelled_rows(60)]
    header, data = ("subject", "body", "label"), {"text_column": ["subject", "body"]}
    model = ship(tmp_path, "run", rows, header=header, data=data, **FLOOR)[1].path
    export(model, out := tmp_path / "out")
    [expected] = Classifier(model).answers([("rain", "soup tea")])
    lines = b'["rain", "soup tea"]\n{"body": "soup tea", "subject": "rain"}\n{"body": "soup"}'
    *found, lacking = script(out, b"rain\tsoup tea")[0] + script(out, lines, "--json")[0]
    assert found == [pytest.approx(expected, abs=1e-4)] * 3
    assert "['subject', 'body']" in lacking["error"]


def test_only_an_earlier_export_is_replaced_and_only_by_one_that_agrees(floor, tmp_path, monkeypatch):
    export(floor / "classical-floor", out := tmp_path / "exports" / "out")
    export(floor, out)
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    monkeypatch.setattr(
        "rungway.models.export.onnx_format.code_of",
        lambda *_: before[out / "predict.py"].decode().replace("map(str.lower,", "map(str.upper,"),
    )
    with pytest.raises(ExportError, match=r"of 32 texts, and 99\.9% is asked for"):
        export(floor, out)
    assert {path: path.read_bytes() for path in out.parent.rglob("*") if path.is_file()} == before
    (out / "Dockerfile").touch()
    with pytest.raises(ConfigError, match="'Dockerfile', which no export wrote"):
        export(floor, out)


def test_a_model_outside_its_run_is_checked_on_the_users_texts(floor, project):
    model = shutil.copytree(floor / "ship", project.root / "model")
    with pytest.raises(ConfigError, match="--data"):
        export(model, project.root / "out")
    write_csv(project.root / "texts.csv", [(text,) for text in AWKWARD], ("message",))
    done = project.json("export", model, "--out", "out", "--data", "texts.csv")
    assert (done["agreement"], done["rows"], done["latency_ms"] > 0, done["size_mb"] > 0) == (1, 5, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "rungs", "rule"),
    [
        ("single", ["classical-floor", "lora"], {"max_abstain": 0.3}),
        ("several", ["classical-floor", "frozen-probe"], {"min_precision": 0.5}),
        ("pairs", ["classical-floor", "frozen-probe", "full-ft"], {"max_fpr": 0.5, "positive": "same"}),
    ],
)
def test_a_blend_keeps_its_calibration_and_its_rule(tmp_path, tiny_model, monkeypatch, kind, rungs, rule):
    monkeypatch.setattr(selection, "choose", all_parts)
    rows, settings = KINDS[kind]
    base = shutil.copytree(tiny_model, tmp_path / "base")
    run = ship(tmp_path, "run", rows, rungs=rungs, model=str(base), recipe={"epochs": 1}, **settings, **rule)[1].path
    texts = list(zip(AWKWARD, AWKWARD[::-1], strict=True)) if kind == "pairs" else AWKWARD
    assert [export(run, tmp_path / form, form)["agreement"] for form in ("onnx", "transformers")] == [1, 1]
    assert_answers_alike(run, tmp_path / "onnx", texts)

    expected = Classifier(run).probabilities(texts)
    shutil.rmtree(base)
    for form in ("onnx", "transformers"):
        loaded = SavedExport.open(without_its_code(tmp_path / form, tmp_path / f"{form}-data")).load()
        found = [answer["probabilities"] for answer in loaded.answers(texts, probabilities=True)]
        assert found == [pytest.approx(row, abs=1e-4) for row in expected]
    classify = pipeline("text-classification", str(tmp_path / "transformers"), trust_remote_code=True)
    rows = [{"text": a, "text_pair": b} for a, b in texts] if kind == "pairs" else texts
    found = [{given["label"]: given["score"] for given in row} for row in classify(rows, top_k=None, batch_size=4)]
    assert found == [pytest.approx(row, abs=1e-4) for row in expected]
    [unanswered] = classify([{"text": "rain", "text_pair": " "} if kind == "pairs" else " "])
    [unanswered] = unanswered if kind == "several" else [unanswered]
    assert set(unanswered.values()) == {None}


@pytest.mark.slow
def test_pooling_prompt_and_dense_layers_survive_with_modernberts_windows(tmp_path, tiny_model):
    marks = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
    config = AutoConfig.for_model(
        "modernbert", vocab_size=64, local_attention=16, max_position_embeddings=64, **marks, **NARROW
    )
    base = with_tokenizer(tmp_path / "base", AutoModel.from_config(config), tiny_model)
    modes = ("cls", "weightedmean", "lasttoken", "mean_sqrt_len_tokens", "max", "mean")
    after = modules.Dense(32 * len(modes), 16), modules.Normalize(), modules.Dense(16, 8, False, None)
    encoder = sentence_model(
        tmp_path / "m", base, *after, include_prompt=False, mode=modes, prompts={"Classification": "some "}
    )
    run = ship(tmp_path, "run", labelled_rows(110), rungs=["frozen-probe"], model=str(encoder))[1].path
    export(run, tmp_path / "onnx")
    assert_answers_alike(run, tmp_path / "onnx", AWKWARD)
    assert str(REPOSITORY).encode() not in (tmp_path / "onnx/frozen-probe/encoder.onnx").read_bytes()

    export(run, out := tmp_path / "transformers", "transformers")
    model = AutoModelForSequenceClassification.from_pretrained(out, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(out, trust_remote_code=True)
    batch = tokenizer([f"some {text}" for text in AWKWARD], padding=True, truncation=True, return_tensors="pt")
    expected = pd.DataFrame(Classifier(run).probabilities(AWKWARD))
    # The last text is too long for the encoder, and only the pipeline reads in windows.
    np.testing.assert_allclose(model(**batch).logits.softmax(1).detach()[:-1], expected[:-1], atol=1e-4)
    [of_the_last] = pipeline("text-classification", str(out), trust_remote_code=True)(AWKWARD[-1:], top_k=None)
    assert {given["label"]: given["score"] for given in of_the_last} == pytest.approx(dict(expected.iloc[-1]), abs=1e-4)


@pytest.mark.slow
def test_int8_weights_that_are_too_large_for_one_graph_go_beside_it(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("rungway.models.export.onnx_format.MOST_BYTES_IN_A_GRAPH", 1000)
    run = ship(tmp_path, "run", labelled_rows(60), rungs=["frozen-probe"], model=str(tiny_model))[1].path
    export(run, out := tmp_path / "out", "onnx-int8")
    assert (out / "frozen-probe/encoder.onnx.data").stat().st_size > 1000
    assert_answers_alike(run, out, AWKWARD, tolerance=0.25)


@pytest.mark.slow
def test_a_released_adapter_is_merged_and_its_readme_runs_without_rungway_or_the_hub(project, tmp_path):
    run = min((REPOSITORY / "tests/fixtures/project-v1/runs").iterdir())
    export(run / "lora", out := tmp_path / "out", "transformers")
    code = code_in_card(out)
    project.env |= {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty"), "HF_HUB_CACHE": str(tmp_path / "empty")}
    absent = " ".join(["rungway", "trainer", "peft", "scipy", "sklearn"])
    printed = project.run(
        "-c", WITHOUT, absent, project.write("use.py", code), program=[sys.executable], cwd=out
    ).stdout
    [expected] = Classifier(run / "lora").answers(["Your text here"])
    assert json.loads(printed.replace("'", '"')) == [
        {"label": expected["prediction"], "score": pytest.approx(expected["confidence"], abs=1e-4)}
    ]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["roberta", "mpnet", "distilbert", "deberta-v2", "t5", "qwen3"])
def test_other_architectures_export_in_every_format(tmp_path, tiny_model, kind):
    settings = {
        "roberta": {"pad_token_id": 0},
        "deberta-v2": {"relative_attention": True, "pos_att_type": "p2c|c2p", "position_buckets": 8},
        "t5": {"d_kv": 16, "d_ff": 32},
        "qwen3": {"num_key_value_heads": 1, "head_dim": 16},
    }.get(kind, {})
    config = AutoConfig.for_model(kind, vocab_size=64, **NARROW, **settings)
    base = with_tokenizer(
        tmp_path / "base", (T5EncoderModel if kind == "t5" else AutoModel.from_config)(config), tiny_model
    )
    model = ship(tmp_path, "run", labelled_rows(110), rungs=["lora"], model=str(base), recipe={"epochs": 1})[1].path
    assert [export(model, tmp_path / form, form)["agreement"] for form in ("onnx", "transformers")] == [1, 1]
    assert_answers_alike(model, tmp_path / "onnx", AWKWARD, 1e-3)
    assert export(model, tmp_path / "int8", "onnx-int8", min_agreement=0.9)["confidence_gap"] < 0.02


def test_without_the_extra_onnx_says_what_to_install(tmp_path, tiny_model, monkeypatch):
    model = ship(tmp_path, "run", labelled_rows(60), rungs=["frozen-probe"], model=str(tiny_model))[1].path
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ConfigError, match=r"ONNX needs onnxscript\. Install Rungway with its extra"):
        export(model, tmp_path / "out")

"""A model is used as it was made to be, and one that cannot work is refused before anything is rented."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import sentencepiece
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoConfig, AutoModel, T5EncoderModel

from rungway import Classifier, RungwayError
from rungway.errors import ConfigError
from rungway.jobs.run import Run
from rungway.ladder.record import training_of
from rungway.ladder.trainer_job import hub_secrets
from rungway.ladder.work import LadderWork
from rungway.providers.protocol import Offer
from rungway.trainer.corpus import load_corpus
from rungway.trainer.errors import SetupError
from rungway.trainer.probing import Embeddings
from rungway.trainer.runtime.model_spec import ModelRef
from tests.ladder.helpers import from_the_card, probabilities_of
from tests.support import MINILM, labelled_rows, new_run, write_csv
from tests.trainer.encoders import NARROW, sentence_model, with_tokenizer
from tests.trainer.helpers import TrainingJob

TEXTS = ["rain storm today", "a very good soup was more cake"]


def assert_embeds_as(job, expected):
    texts = load_corpus(job.inputs, job.spec).texts
    np.testing.assert_allclose(
        Embeddings.load(job.outputs / "embeddings.safetensors").vectors, expected(texts), atol=2e-5
    )


def assert_loads_alike(job):
    """The Python API and the card's code must agree with each other, and with what was scored."""
    folder = job.outputs / "model"
    ours = [list(row.values()) for row in Classifier(folder).probabilities(TEXTS)]
    np.testing.assert_allclose(probabilities_of(from_the_card(folder), TEXTS), ours, atol=1e-4)
    scored = pq.read_table(job.cell / job.record()["predictions"]).to_pydict()
    again = Classifier(folder).probabilities(load_corpus(job.inputs, job.spec).texts_of(scored["row"]))
    np.testing.assert_allclose([row["NA"] for row in again], scored["prob_NA"], atol=1e-4)


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("mode", [("cls", "weightedmean", "lasttoken", "mean_sqrt_len_tokens"), ("max", "mean")])
def test_pooling_prompt_and_dense_layers_are_those_of_sentence_transformers(tmp_path, tiny_model, mode, include_prompt):
    after = modules.Dense(32 * len(mode), 16), modules.Normalize(), modules.Dense(16, 8, False, None)
    prompts = {"query": "goal ", "Classification": "some good "}
    model = sentence_model(
        tmp_path / "m", tiny_model, *after, include_prompt=include_prompt, mode=mode, prompts=prompts
    )
    job = TrainingJob(tmp_path / "job", "frozen-probe", model).train()
    assert_embeds_as(job, lambda texts: SentenceTransformer(str(model)).encode(texts, prompt_name="Classification"))
    assert_loads_alike(job)


def test_a_last_token_embedder_embeds_and_trains(tmp_path, tiny_model):
    config = AutoConfig.for_model("qwen3", vocab_size=64, num_key_value_heads=1, head_dim=16, **NARROW)
    base = with_tokenizer(tmp_path / "base", AutoModel.from_config(config), tiny_model)
    model = sentence_model(tmp_path / "m", base, mode="lasttoken", prompts={"a": "tea "}, default_prompt_name="a")
    assert_embeds_as(TrainingJob(tmp_path / "a", "frozen-probe", model).train(), SentenceTransformer(str(model)).encode)
    assert_loads_alike(TrainingJob(tmp_path / "b", "lora", model, epochs=1, learning_rate=1e-2).train())


def test_deberta_v3_trains_from_its_sentencepiece_file(tmp_path):
    shape = {
        "relative_attention": True,
        "position_biased_input": False,
        "pos_att_type": "p2c|c2p",
        "position_buckets": 8,
    }
    config = AutoConfig.for_model("deberta-v2", vocab_size=60, share_att_key=True, **NARROW, **shape)
    AutoModel.from_config(config).save_pretrained(model := tmp_path / "m")
    marks = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    marks |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    with (model / "spm.model").open("wb") as file:
        texts = (text for text, _ in labelled_rows(100))
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=texts, model_writer=file, vocab_size=50, minloglevel=2, **marks
        )
    (model / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    job = TrainingJob(tmp_path / "job", "full-ft", model, epochs=1)
    (model / "spm.model").unlink()  # the machine reads no tokenizer, and so needs no sentencepiece
    assert_loads_alike(job.train())


def test_the_encoder_half_of_a_t5_trains(tmp_path, tiny_model):
    config = AutoConfig.for_model("t5", vocab_size=64, d_model=32, d_kv=16, d_ff=32, num_layers=2, num_heads=2)
    model = with_tokenizer(tmp_path / "m", T5EncoderModel(config), tiny_model)
    assert_loads_alike(TrainingJob(tmp_path / "job", "lora", model, epochs=1).train())


@pytest.mark.parametrize(("recipe", "length"), [({}, 256), ({"max_length": 400}, 400), ({"max_length": 64}, 64)])
def test_the_models_own_length_holds_unless_the_user_chooses_one(tmp_path, recipe, length):
    data = write_csv(tmp_path / "data.csv", [*labelled_rows(60), ("rain " * 600, "NA")])
    run = new_run(tmp_path, data={"train": str(data)}, model=MINILM, rungs=["lora"], recipe=recipe)
    LadderWork.draft(run)
    assert length * 0.8 < training_of(run).size.longest <= length
    assert any(f"over the encoder's {length} tokens: 1." in note for note in training_of(run).notes)


def test_a_model_stored_without_its_pooling_takes_the_mean_whatever_its_base_says(tmp_path, tiny_model):
    job = TrainingJob(tmp_path / "job", "frozen-probe", base := shutil.copytree(tiny_model, tmp_path / "m")).train()
    expected, file = Classifier(job.outputs / "model").probabilities(TEXTS), job.outputs / "model" / "classifier.json"
    about = {key: value for key, value in json.loads(file.read_text()).items() if key not in ("pooling", "checksums")}
    file.write_text(json.dumps(about | {"format_version": 1}))
    sentence_model(base, tiny_model, mode="cls")
    assert Classifier(job.outputs / "model").probabilities(TEXTS) == expected


def an_image_model(folder, tiny_model):
    with_tokenizer(folder, AutoModel.from_config(AutoConfig.for_model("vit", **NARROW)), tiny_model)


def too_few_words(folder, tiny_model):
    with_tokenizer(folder, AutoModel.from_config(AutoConfig.for_model("bert", vocab_size=20, **NARROW)), tiny_model)


def no_weights(folder, tiny_model):
    shutil.copytree(tiny_model, folder, ignore=shutil.ignore_patterns("*.safetensors"))


def a_module_of_another_kind(folder, tiny_model):
    sentence_model(folder, tiny_model, modules.LayerNorm(32))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (an_image_model, "does not run as a text encoder"),
        (too_few_words, "do not belong together"),
        (no_weights, "has no weights"),
        (a_module_of_another_kind, "LayerNorm module"),
    ],
)
def test_what_cannot_work_is_refused_in_the_draft(tmp_path, tiny_model, make, cause):
    make(tmp_path / "m", tiny_model)
    with pytest.raises((ConfigError, SetupError), match=cause):
        TrainingJob(tmp_path / "job", "lora", tmp_path / "m")


def test_a_base_model_is_found_after_its_project_is_renamed_and_checked_against_its_hash(tmp_path, tiny_model, caplog):
    TrainingJob(tmp_path / "old", "lora", shutil.copytree(tiny_model, tmp_path / "old" / "base"), epochs=1).train()
    expected = Classifier(tmp_path / "old/job/outputs/model").probabilities(TEXTS)
    project = (tmp_path / "old").rename(tmp_path / "new")
    assert Classifier(project / "job/outputs/model").probabilities(TEXTS) == expected
    [rung] = LadderWork(Run.open(project).configure()).demands()
    assert rung.job(Offer(0), []).files["inputs/model/config.json"] == project / "base" / "config.json"

    (project / "base" / "notes.txt").touch()
    with pytest.raises(RungwayError, match="no longer in"):
        Classifier(project / "job/outputs/model")
    project = project.rename(tmp_path / "old")
    assert Classifier(project / "job/outputs/model").probabilities(TEXTS) == expected
    assert "has changed since" in caplog.text
    with pytest.raises(SetupError, match="has changed since"):
        LadderWork(Run.open(project).configure()).demands()[0].job(Offer(0), [])


def test_a_saved_hub_login_goes_only_with_a_model_that_is_to_be_fetched(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("hf_saved\n")
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    assert hub_secrets(ModelRef(MINILM, "main")) == {"HF_TOKEN": "hf_saved"}
    assert hub_secrets(ModelRef("/models/mine", "sha256:0")) == hub_secrets(None) == {}

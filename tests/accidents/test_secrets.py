"""A secret that is passed is not stored, and one that lies about is not uploaded."""

import base64
import io
import json
import random
import string

import pytest

from rungway.jobs.upload import choose_files
from tests.providers.account import on


def made_up(size, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(size).choices(alphabet, k=size))


VALUE = made_up(24)
CREDENTIALS = {
    ".huggingface/token": "hf_" + made_up(34, string.ascii_letters),
    ".streamlit/secrets.toml": f'[database]\npassword = "{made_up(14)}"\n',
    ".docker/config.json": json.dumps({"auths": {"r": {"auth": base64.b64encode(b"me:" + VALUE.encode()).decode()}}}),
    ".dvc/config.local": f"['remote \"store\"']\n    secret_access_key = {made_up(40)}\n",
    ".s3cfg": f"[default]\nsecret_key = {made_up(40)}\n",
    ".boto": f"[Credentials]\naws_secret_access_key = {made_up(40)}\n",
    ".config/gh/hosts.yml": f"github.com:\n    oauth_token: gho_{made_up(36)}\n",
    ".config/gcloud/application_default_credentials.json": json.dumps({"client_secret": f"d-{made_up(22)}"}, indent=2),
    "secrets.yaml": f"api_key: {made_up(32)}\n",
    "launch.sh": f"export WANDB_API_KEY={made_up(40, '0123456789abcdef')}\n",
    "notes.txt": f"WANDB_API_KEY={made_up(40, '0123456789abcdef')}\n",
    "db.ini": f"url = postgresql://me:{made_up(14)}@db/x\n",
    "any_name.py": f'client = Client(api_key="{made_up(32)}")\n',
}
HARMLESS = {
    "train.py": 'password = os.environ["DB_PASSWORD"]\ntoken = tokenizer.eos_token\nSECRET_NAME = "wandb-key"\n',
    "config.yaml": "api_key: ${OPENAI_API_KEY}\npad_token: <pad>\nsecret_file: /run/secrets/db1\n",
    "db.py": '# postgresql://user:password@localhost/db\nengine = "APACHESPARK"\n',
    "tokens.yaml": "pad_token: reserved_special_token_0\n",
    "run.sh": 'export HF_TOKEN=$(cat ~/token)\nexport API_KEY="$1"\n',
    "tickets.csv": "text,label\nmy password: Summer2024x is refused,login\n",
    "poetry.lock": f'hash = "sha256:{made_up(64, "0123456789abcdef")}"\n',
}


@pytest.mark.parametrize("name", CREDENTIALS)
def test_a_credential_is_known_by_its_content(project, name):
    project.write(name, CREDENTIALS[name])
    upload = choose_files(project.root, [])
    assert name not in upload.files
    assert "may hold a secret" in upload.left_out[name]
    assert name in choose_files(project.root, [name]).files


def test_a_file_that_only_speaks_of_secrets_is_uploaded(project):
    for name, text in HARMLESS.items():
        project.write(name, text)
    assert choose_files(project.root, []).left_out == {}


def test_a_command_that_names_such_a_file_is_refused_before_anything_is_rented(project):
    project.write("train.py", CREDENTIALS["any_name.py"])
    error = project.run("exec", "--", "python", "./train.py", expect=2).stderr
    assert ("line 1; `--include train.py`" in error, project.books.leases()) == (True, [])


def test_a_printed_secret_reaches_neither_the_logs_nor_prefect(served, server):
    served.env["MY_KEY"] = VALUE
    done = served.run("exec", "--secret", "MY_KEY", "--", "sh", "-xc", 'echo "key: $MY_KEY" >&2')
    [flow_run] = server.flow_runs(served, "run-command")
    logs = json.dumps(server.read("logs", logs={"flow_run_id": {"any_": [flow_run["id"]]}}))
    stored = b"".join(path.read_bytes() for path in served.root.rglob("*") if path.is_file()).decode(errors="replace")
    for text in (done.stderr, logs, stored):
        assert ("key: ***" in text, VALUE in text) == (True, False)


@on("modal")
def test_it_is_masked_on_the_machine_and_in_the_events_too(account):
    report = """echo "{\\"event\\": \\"warning\\", \\"message\\": \\"$K\\"}" >> "$RUNGWAY_EVENTS\""""
    rental = account.rent(f"echo $K; {report}", job={"secrets": {"K": VALUE}})
    account.finish(rental)
    assert (rental.logs / "job.log").read_text() == "***\n"
    assert '"message": "***"' in (rental.logs / "events.jsonl").read_text()


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_a_value_is_masked_however_it_is_cut_up_or_quoted(monkeypatch, size):
    from rungway.providers.machine.masking import Masker

    class InPieces(io.BytesIO):
        def read1(self, _):
            return self.read(size)

    monkeypatch.setenv("K", "it's/a secret")
    Masker(["K"]).copy(InPieces(b"it's/a secret 'it'\\''s/a secret' it%27s%2Fa%20secret it's"), masked := io.BytesIO())
    assert masked.getvalue() == b"*** '***' *** it's"

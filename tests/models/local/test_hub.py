"""Locating models in directories, and on a mock hub that the tests serve."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.local_models import FACTORY

from prefer.core.errors import InputError, ModelError
from prefer.core.task import Message
from prefer.models.config import ModelConfig
from prefer.models.local.hub import inspect_checkpoint
from prefer.models.local_factory import get_input_limit
from prefer.models.types import ScoreRequest

CONFIG = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "max_position_embeddings": 256}
FILES = {"config.json": json.dumps(CONFIG), "tokenizer.json": "{}", "model.safetensors": "0" * 3_000_000}
PICKLED = {"model.safetensors": None, "pytorch_model.bin": "x"}
REMOTE_CODE = {"config.json": json.dumps({"model_type": "novel", "auto_map": {"AutoModel": "novel.Model"}})}
MODULES = [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}]
REPOSITORIES = {
    "valid": FILES | {"pytorch_model.bin": "x", "modeling.py": "x", "onnx/model.safetensors": "x"},
    "embedder": FILES | {"modules.json": json.dumps(MODULES), "1_Pooling/config.json": "{}"},
    "pickled": FILES | PICKLED,
    "custom": FILES | REMOTE_CODE,
    "gated": FILES,
}
COMMIT = "a" * 40
# The hub client reads its environment at import, so each download runs in a subprocess.
DOWNLOAD_SCRIPT = """
import sys
from prefer.core.errors import PreferError
from prefer.core.progress import Progress
from prefer.models.local.hub import download_checkpoint

Progress.print_note = lambda self, message: print(message)
for argument in sys.argv[1:]:
    name, _, revision = argument.partition("@")
    try:
        print(download_checkpoint(name, revision, Progress(), include_sentence_modules=True).revision)
    except PreferError as error:
        print(error)
assert not {"torch", "transformers"} & set(sys.modules)
"""


def write_model_directory(directory, changes=None):
    for filename, text in (FILES | (changes or {})).items():
        if text is not None:
            (directory / filename).write_text(text)
    return str(directory)


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        name, *segments = self.path.partition("?")[0].partition("/acme/")[2].split("/")
        files = {filename: text for filename, text in REPOSITORIES.get(name, {}).items() if text}
        if not files:
            self.send_body(404, "", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in self.path:
            tree = [
                {"type": "file", "path": path, "size": len(text), "oid": COMMIT}
                for path, text in files.items()
            ]
            self.send_body(200, json.dumps(tree), {})
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": filename} for filename in files]
            self.send_body(200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}), {})
        elif name == "gated":
            self.send_body(401, "", {"X-Error-Code": "GatedRepo"})
        else:
            text = files["/".join(segments[2:])]
            etag = hashlib.sha256(text.encode()).hexdigest()
            self.send_body(200, text, {"X-Repo-Commit": COMMIT, "ETag": f'"{etag}"'})

    do_HEAD = do_GET

    def send_body(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.paths = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}

    def download_models(*names, **variables):
        command = [sys.executable, "-c", DOWNLOAD_SCRIPT, *names]
        process = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
        assert (process.returncode, process.stderr) == (0, "")
        return process.stdout.splitlines()

    server.download_models = download_models
    yield server
    server.shutdown()
    server.server_close()


def test_download_checkpoint_reports_size_and_fetches_required_files_once(hub):
    assert hub.download_models("acme/valid") == ["Downloading acme/valid (3 MB). This happens once.", COMMIT]
    assert not [path for path in hub.paths if path.endswith((".bin", ".py")) or "onnx" in path]
    hub.paths.clear()
    assert hub.download_models("acme/valid") == [COMMIT]
    assert hub.paths == []


def test_download_checkpoint_rejects_unusable_repositories_before_weights(hub):
    reasons = {
        "acme/absent": "no model called",
        "not a/valid/id": "no model called",
        "acme/pickled": "safetensors",
        "acme/custom": "never runs",
        "acme/gated": "hf auth login",
    }
    for message, reason in zip(hub.download_models(*reasons), reasons.values(), strict=True):
        assert reason in message
    assert not [path for path in hub.paths if path.endswith(".safetensors")]


def test_download_checkpoint_uses_only_cached_revisions_offline(hub):
    assert hub.download_models(f"acme/valid@{COMMIT}")[-1] == COMMIT
    hub.paths.clear()
    names = [f"acme/valid@{COMMIT}", "acme/valid", "acme/valid@" + "b" * 40, "acme/embedder"]
    pinned, unpinned, other_revision, uncached = hub.download_models(*names, HF_HUB_OFFLINE="1")
    assert pinned == unpinned == COMMIT
    assert "not on this machine" in other_revision
    assert "not on this machine" in uncached
    assert hub.paths == []


def test_download_checkpoint_completes_cache_without_sentence_modules(hub, tmp_path):
    hub.download_models("acme/embedder")
    [modules_path] = tmp_path.rglob("modules.json")
    modules_path.unlink()
    assert hub.download_models("acme/embedder")[-1] == COMMIT
    assert json.loads(modules_path.read_text()) == MODULES


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"config.json": None}, "no config.json"),
        ({"config.json": "{"}, "Cannot read"),
        ({"config.json": "[]"}, "expected dict, got list"),
        ({"tokenizer.json": None}, "no tokenizer.json"),
        (PICKLED, "safetensors"),
        (REMOTE_CODE, "never runs"),
    ],
)
def test_validate_model_rejects_unusable_directory(tmp_path, changes, reason):
    with pytest.raises(InputError, match=reason):
        FACTORY.validate_model(write_model_directory(tmp_path, changes), "")


def test_validate_model_rejects_missing_directory(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        FACTORY.validate_model(str(tmp_path / "absent"), "")


def test_validate_model_names_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setattr("prefer.core.errors.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"\.\[local\]"):
        FACTORY.validate_model(write_model_directory(tmp_path), "")


@pytest.mark.parametrize("changes", [{"model.safetensors": "1" * 3_000_000}, {"modules.json": "[{}]"}])
def test_validate_model_rejects_changed_directory(tmp_path, changes):
    revision = inspect_checkpoint(write_model_directory(tmp_path, {"modules.json": "[]"})).revision
    with pytest.raises(ModelError, match="has changed"):
        FACTORY.validate_model(write_model_directory(tmp_path, changes), revision)


def test_inspect_checkpoint_keeps_format_1_fingerprint(tmp_path):
    assert (
        inspect_checkpoint(write_model_directory(tmp_path)).revision
        == "f49496963a2b94a76e336c8d19fd8303f21ab73d"
    )


def test_get_input_limit_is_bounded_by_positions(tmp_path):
    name = write_model_directory(tmp_path)
    assert get_input_limit(name, None) == 224
    with pytest.raises(InputError, match=r"at most 224 .* got 300"):
        FACTORY.resolve_spec(ModelConfig(name, max_input_tokens=300), "scorer")


def test_resolve_scorer_spec_rejects_encoder(tmp_path):
    name = write_model_directory(tmp_path, {"config.json": json.dumps({"architectures": ["BertModel"]})})
    with pytest.raises(InputError, match="does not generate text"):
        FACTORY.resolve_spec(ModelConfig(name), "scorer")


def test_render_request_reports_corrupt_tokenizer(tmp_path):
    spec = FACTORY.resolve_spec(ModelConfig(write_model_directory(tmp_path), precision="float32"), "scorer")
    with pytest.raises(ModelError, match="Cannot load the tokenizer"):
        FACTORY.open_backend(spec).render_request(ScoreRequest(Message(("Hello",)), ("yes", "no")))

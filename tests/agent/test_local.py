"""A real model, SmolLM2-135M-Instruct: for the plumbing, not for accuracy."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import corral_nb as cn
from corral_nb.agent.models import convert, weights

from helpers import make_study, wait_until

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def gguf(unavailable):
    try:
        return weights.fetch_weights(REPO)
    except OSError as error:
        unavailable(str(error))


def test_a_study_runs_and_its_estimate_holds(gguf):
    suite = cn.load_suite("instruments").sample(2)
    study = make_study(cn.Model(f"local/{REPO}", max_tokens=16), suite, levels=["minimal", "comprehensive"])
    estimate, trials = study.estimate(), study.run().trials
    assert set(trials["status"]) == {"ok"} and (trials["output_tokens"] > 0).all()
    assert estimate.input_tokens == pytest.approx(trials["input_tokens"].sum(), rel=0.15)
    same_weights = cn.Model(f"local/{gguf}", max_tokens=16)
    assert study.replace(models=[same_weights]).estimate().trials == 0


def test_the_converted_model_makes_sense_and_an_overflow_is_scored(gguf):
    tasks = [
        cn.Task("short", "What is the capital of France?", target="Paris"),
        cn.Task("long", "1 " * 9000, target="x"),
    ]
    model = cn.Model(f"local/{gguf}", temperature=0, max_tokens=40)
    results = make_study(model, cn.Suite("plain", tasks=tasks, scorer=cn.scorers.contains, mode="first_reply")).run()
    assert results.trials["status"].tolist() == ["ok", "context_overflow"]
    server = model.backend.server()
    assert (
        "Paris"
        in server.ask("/completion", {"prompt": "The capital of France is", "n_predict": 4, "temperature": 0})[
            "content"
        ]
    )


def test_native_tools_are_refused_where_the_template_would_drop_them(gguf):
    with pytest.raises(RuntimeError, match="ignores native tools"):
        make_study(f"local/{gguf}", formats=["native"]).run()


def test_the_server_listens_on_loopback_only_and_dies_with_its_parent(gguf):
    code = f"import corral_nb as cn; print(cn.Model({f'local/{gguf}'!r}).backend.server().process.pid, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        server = psutil.Process(int(parent.stdout.readline()))
        assert {each.laddr.ip for each in server.net_connections()} == {"127.0.0.1"}
        parent.kill()
    wait_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)


def test_an_interrupted_conversion_leaves_nothing_broken(tmp_path, monkeypatch):
    def interrupted(checkpoint, target):
        target.write_bytes(b"GGUF half")
        raise KeyboardInterrupt

    monkeypatch.setenv("CORRAL_NB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tmp_path)
    monkeypatch.setattr(convert, "convert", interrupted)
    with pytest.raises(KeyboardInterrupt):
        weights.fetch_weights(REPO)
    assert [path for path in tmp_path.rglob("*.*") if path.suffix != ".lock"] == []


def test_a_hub_repo_gives_its_usual_gguf(tmp_path, monkeypatch):
    def download(repo, file, local_dir):
        Path("got").write_bytes(b"GGUF" + file.encode())
        return "got"

    monkeypatch.setenv("CORRAL_NB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda repo: ["m-Q8_0.gguf", "m-Q4_K_M.gguf", "README.md"])
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert weights.fetch_weights("owner/repo").read_bytes() == b"GGUFm-Q4_K_M.gguf"
    assert weights.fetch_weights("owner/repo/m-Q8_0.gguf").read_bytes() == b"GGUFm-Q8_0.gguf"


@pytest.mark.parametrize(
    ("content", "message"), [(None, "No model file"), (b"text", "no GGUF"), (b"GGUF!", "could not load")]
)
def test_a_bad_model_file_names_the_cause(content, message):
    if content:
        Path("m.gguf").write_bytes(content)
    with pytest.raises((OSError, ValueError, RuntimeError), match=message):
        make_study("local/m.gguf").run()

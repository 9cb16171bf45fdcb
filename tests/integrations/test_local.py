"""Real models: SmolLM2-135M-Instruct for the plumbing, and granite for a score."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from gguf import GGUFReader, TokenType
from safetensors.numpy import save_file

import corral_nb as cn
from corral_nb.background import submit
from corral_nb.integrations.local import backend, convert, weights

from helpers import call, make_study, wait_until

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def gguf(unavailable):
    try:
        return weights.fetch_weights(REPO)
    except OSError as error:
        unavailable(str(error))


def test_granite_follows_the_documentation_in_native_calls(unavailable):
    """A wrong conversion still writes fluent text, so only a score shows it."""
    model = cn.Model("local/granite", temperature=0, max_tokens=64)
    try:
        model.prepare(native=True)
    except OSError as error:
        unavailable(str(error))
    suite = cn.load_suite("instruments").sample(10)
    trials = make_study(model, suite, levels=["minimal", "comprehensive"], formats=["native"]).run().trials
    scores = trials.groupby("level")["score"].mean()
    assert scores["minimal"] <= 0.3 and scores["comprehensive"] >= 0.9 and trials["repairs"].sum() == 0


def test_granite_is_the_same_model_before_its_download(tmp_path, monkeypatch):
    here = cn.Model("local/granite").backend.identity()
    monkeypatch.setenv("CORRAL_NB_CACHE", str(tmp_path))
    assert cn.Model("local/ibm-granite/granite-4.0-350m").backend.identity() == here


def test_smollm2_converts_to_the_bytes_that_stored_replies_are_keyed_by(gguf, tmp_path, monkeypatch):
    monkeypatch.setenv("CORRAL_NB_CACHE", str(tmp_path))
    assert weights.weights_digest(weights.fetch_weights(REPO)).startswith("1130b81ebd7afa99")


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


def test_the_window_grows_for_a_prompt_or_a_reply_that_fits_the_models_own(gguf, monkeypatch):
    monkeypatch.setattr(backend, "FIRST_WINDOW", 256)
    monkeypatch.setattr(backend, "_servers", {})
    model = cn.Model(f"local/{gguf}", max_tokens=30, ignore_eos=True)
    for words, window in ((210, 512), (520, 1024)):
        request = {"messages": [{"role": "user", "content": "word " * words}]}
        completion = submit(model.complete(request, draw=0, timeout=60)).result()
        assert (completion.status, completion.output_tokens, model.backend.server().window) == ("ok", 30, window)
    model.backend.server().stop()


def test_native_tools_are_refused_where_the_template_would_drop_them(gguf):
    with pytest.raises(RuntimeError, match="ignores native tools"):
        make_study(f"local/{gguf}", formats=["native"]).run()


def with_template(gguf, template):
    """A copy of the weights with another chat template, padded so that the tensors stay aligned."""
    before, key, after = gguf.read_bytes().partition(b"tokenizer.chat_template")
    length = int.from_bytes(after[4:12], "little")
    text = template.encode() + b"{#" + b" " * ((length - len(template.encode()) - 4) % 32) + b"#}"
    Path("m.gguf").write_bytes(before + key + after[:4] + len(text).to_bytes(8, "little") + text + after[12 + length :])
    return cn.Model("local/m.gguf")


def test_native_tools_are_refused_where_the_template_shows_them_but_not_calls(gguf):
    model = with_template(gguf, "{{ (tools or []) | tojson }}{% for turn in messages %}{{ turn.content }}{% endfor %}")
    with pytest.raises(RuntimeError, match="past calls"):
        model.prepare(native=True)


def test_llama_cpp_parses_calls_under_our_template_for_smollm3(gguf):
    model = with_template(gguf, Path(convert.__file__).with_name("smollm3.jinja").read_text().strip())
    model.prepare(native=True)
    request = {
        "messages": [{"role": "user", "content": "Go."}],
        "tools": [{"type": "function", "function": {"name": "go", "parameters": {"type": "object", "properties": {}}}}],
    }
    server = model.backend.server()
    assert server.ask("/apply-template", {"messages": request["messages"]})["prompt"].count("<|im_end|>") == 2
    # This small model makes no calls of its own accord, so its reply is written for it.
    request["messages"].append({"role": "assistant", "content": f"<tool_call>\n{call('go')}\n</tool_call>"})
    reply = server.ask("/v1/chat/completions", {**request, "max_tokens": 1, "temperature": 0})["choices"][0]["message"]
    assert reply["tool_calls"][0]["function"]["name"] == "go"


def test_smollm3_converts_from_shards_with_its_added_tokens(tmp_path):
    sizes = dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1)
    sizes |= dict.fromkeys(["max_position_embeddings", "hidden_size", "intermediate_size"], 32)
    config = {"model_type": "smollm3", "vocab_size": 3, "rms_norm_eps": 1e-6, "rope_theta": 1e4, **sizes}
    added = [{"id": 1, "content": "<|im_end|>", "special": True}, {"id": 2, "content": "<tool_call>", "special": False}]
    Path("config.json").write_text(json.dumps(config))
    Path("tokenizer.json").write_text(json.dumps({"model": {"vocab": {"a": 0}, "merges": []}, "added_tokens": added}))
    save_file({"model.embed_tokens.weight": np.ones((3, 32), "f")}, "model-1-of-2.safetensors")
    save_file({"model.norm.weight": np.ones(32, "f")}, "model-2-of-2.safetensors")
    convert.convert(tmp_path, Path("m.gguf"))
    read = GGUFReader("m.gguf")
    assert [tensor.name for tensor in read.tensors] == ["token_embd.weight", "output_norm.weight"]
    kinds = [TokenType.NORMAL, TokenType.CONTROL, TokenType.USER_DEFINED]
    assert read.fields["tokenizer.ggml.token_type"].contents() == kinds
    assert "message.tool_calls" in read.fields["tokenizer.chat_template"].contents()


def test_the_server_listens_on_loopback_only_and_dies_with_its_parent(gguf):
    code = f"import corral_nb as cn; print(cn.Model({f'local/{gguf}'!r}).backend.server().process.pid, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        server = psutil.Process(int(parent.stdout.readline()))
        assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}
        parent.kill()
    wait_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)


def test_an_interrupted_conversion_leaves_nothing_broken(tmp_path, monkeypatch):
    def interrupted(checkpoint, target):
        target.write_bytes(b"GGUF half")
        raise KeyboardInterrupt

    monkeypatch.setenv("CORRAL_NB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repo, file, revision: tmp_path / file)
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

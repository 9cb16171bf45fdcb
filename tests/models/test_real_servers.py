"""Real Ollama and llama-server on loopback, serving SmolLM2-135M-Instruct.

These run on request. Install each server in an environment of its own, since Ollama loads no model beside llama.cpp:

    micromamba create -p ./ollama -c conda-forge "ollama=*=cpu*"
    micromamba create -p ./llama -c conda-forge "llama.cpp=*=cpu*"
    CORRAL_NB_OLLAMA=$PWD/ollama/bin/ollama CORRAL_NB_LLAMA_SERVER=$PWD/llama/bin/llama-server \\
        pytest tests/models/test_real_servers.py
"""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import psutil
import pytest

import corral_nb as cn
from corral_nb.integrations.local import convert
from corral_nb.integrations.local.weights import fetch_weights

from helpers import make_study, wait_until

OLLAMA, LLAMA_SERVER = os.environ.get("CORRAL_NB_OLLAMA"), os.environ.get("CORRAL_NB_LLAMA_SERVER")
pytestmark = pytest.mark.skipif(not (OLLAMA and LLAMA_SERVER), reason="On request: see this file's docstring.")

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
WINDOW = "512"
CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"


def suite(tasks, rules):
    """At `detailed`, each rule adds about 12 tokens."""

    def spin(tube: int, time: int) -> str: ...

    more = " ".join(f"Rule {n}: keep lid {n} shut." for n in range(rules))
    spin.__doc__ = f"Run the centrifuge. [DETAILED] The time is in minutes. {more} [/DETAILED]"
    listed = [cn.Task(n, f"Spin tube 1 for {n} hours.", target=f"spin(1, {n * 60})") for n in range(2, 2 + tasks)]
    return cn.Suite("lab", tools=[spin], tasks=listed, scorer=cn.scorers.expected_calls, mode="first_reply")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(command, url, environment=None):
    def is_up():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).is_success

    with open("server.log", "w") as log, subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server:
        try:
            wait_until(lambda: time.sleep(0.2) or is_up(), 120)
            yield
        finally:
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:
                process.kill()


@contextlib.contextmanager
def llama_server(*options):
    port = free_port()
    command = [LLAMA_SERVER, "-m", fetch_weights(REPO), "--host", "127.0.0.1", "--port", str(port), "--offline"]
    with running([*command, "--no-ui", "-t", "1", "-c", WINDOW, *options], f"http://127.0.0.1:{port}/health"):
        yield cn.Model("endpoint/tiny", api_base=f"http://127.0.0.1:{port}/v1", max_tokens=16)


@contextlib.contextmanager
def ollama(template=CHATML):
    address = f"127.0.0.1:{free_port()}"
    settings = {"OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": WINDOW, "OLLAMA_NUM_PARALLEL": "1"}
    environment = {"PATH": os.environ["PATH"], "HOME": os.getcwd(), "OLLAMA_HOST": address, **settings}
    Path("Modelfile").write_text(f'FROM {fetch_weights(REPO)}\nTEMPLATE """{template}"""\nPARAMETER num_thread 1\n')
    with running([OLLAMA, "serve"], f"http://{address}", environment):
        subprocess.run([OLLAMA, "create", "tiny"], env=environment, check=True, capture_output=True)
        yield cn.Model("endpoint/tiny", api_base=f"http://{address}/v1", max_tokens=16)


def run(model, suite, **options):
    return make_study(model, suite, **{"levels": ["minimal", "detailed"], **options}).run().trials


def test_a_template_that_ignores_tools_stops_the_run():
    with llama_server("-np", "1") as model, pytest.raises(RuntimeError, match="drops native tools"):
        run(model, suite(4, rules=0), formats=["native"])


def test_a_healthy_llama_server_raises_no_alarm():
    with llama_server("-np", "1", "--chat-template-file", Path(convert.__file__).with_name("smollm3.jinja")) as model:
        assert set(run(model, suite(4, rules=10), formats=["native", "json"])["status"]) == {"ok"}


def test_slots_that_share_a_window_lose_no_trial():
    with llama_server() as model:
        assert set(run(model, suite(8, rules=12), levels=["detailed"])["status"]) == {"ok"}
    assert "Context size has been exceeded" in Path("server.log").read_text()


def test_ollamas_cut_stops_the_run_and_what_fits_raises_no_alarm():
    with ollama() as model:
        assert set(run(model, suite(4, rules=10))["status"]) == {"ok"}
        for rules in (30, 70):
            with pytest.raises(RuntimeError, match="cuts long prompts"):
                run(model, suite(4, rules))


def test_a_template_that_drops_the_system_message_stops_the_run():
    with ollama("{{ .Prompt }}") as model, pytest.raises(RuntimeError, match="drops the system message"):
        run(model, suite(4, rules=0))


def test_the_wait_in_ollamas_queue_loses_no_trial():
    with ollama() as served:
        model = cn.Model(served.name, api_base=served.api_base, max_tokens=16, temperature=0)
        alone = run(model, suite(4, rules=0), levels=["minimal"], concurrency=1)["seconds"].median()
        trials = run(model, suite(16, rules=0), levels=["minimal"], timeout=round(3 * alone, 2))
    assert set(trials["status"]) == {"ok"}
    assert 4 + 16 < Path("server.log").read_text().count("/v1/chat/completions") < 4 + 40

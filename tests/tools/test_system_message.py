import json

import httpx
import pytest

import corral_nb as cn
from corral_nb.integrations.own_agent.exchange import AgentMistake
from corral_nb.tools.prose import leave_out, sentences, system_sentences

from helpers import Scripted, make_study, make_suite

PORT = cn.Variant("brief", system="You run a port.")


@pytest.mark.parametrize("format", ["json", "native"])
def test_it_takes_the_place_of_the_suites_in_the_request_and_the_file(format):
    model, levels = Scripted(), ["brief", PORT, cn.Variant("brief", system="")]
    results = make_study(model, make_suite(1, system="You run a farm."), levels=levels, formats=format).run()
    none, farm, port = sorted(
        (each["messages"][0]["content"] for each in model.requests), key=lambda text: ("You run" in text, text)
    )
    assert (farm, port) == (f"You run a farm.\n\n{none}", f"You run a port.\n\n{none}")
    stored = results.designs[0].levels
    assert list(stored) == ["brief", "brief with another system message", "brief with no system message"]
    assert cn.Variant(**stored[PORT.name]) == PORT and "system" not in stored["brief"]


def test_it_is_part_of_the_variant():
    for variant in (PORT, cn.Variant("brief", system="")):
        assert eval(variant.code()) == variant == variant.changed() != variant.changed(system="Other.")
    with pytest.raises(TypeError, match="text of the system message"):
        cn.Variant("brief", system=True)
    with pytest.warns(UserWarning, match="changes nothing"):
        make_suite(system="You run a port.").check_variant(PORT)


def test_the_preview_shows_it():
    view = cn.preview(make_suite(system="You run a farm."), level=PORT)
    assert view.variant == PORT and str(view._text(view.variant)).startswith("You run a port.\n\n")
    view.level = "full"
    assert view.variant.system == PORT.system


def test_results_with_another_message_under_one_name_are_not_joined(tmp_path):
    for text in "AB":
        make_study(Scripted(), levels=[cn.Variant("brief", system=text)], path=tmp_path / f"{text}.db").run()
    with pytest.raises(ValueError, match="documentation"):
        cn.load_results([tmp_path / "A.db", tmp_path / "B.db"])


def test_a_secret_in_it_is_not_stored(monkeypatch):
    monkeypatch.setenv("PORT_API_KEY", "sk-0123456789abcdefghijklmn")
    model = Scripted()
    results = make_study(model, levels=[cn.Variant("brief", system="Use sk-0123456789abcdefghijklmn.")]).run()
    assert "0123456789" not in json.dumps([results.designs[0].levels, model.requests])


def test_your_own_agent_is_handed_it_and_must_pass_it_on():
    skipped = 0
    suite = make_suite(1, system="You run a farm.")

    def agent(trial):
        body = {
            "messages": trial.messages[skipped:],
            "tools": [{"type": "function", "function": suite.tools[0].schema("full")}],
        }
        reply = httpx.post(
            f"{trial.base_url}/chat/completions", json=body, headers={"Authorization": f"Bearer {trial.api_key}"}
        )
        return reply.json()["choices"][0]["message"]["content"]

    def model(request):
        return "42" if request["messages"][0]["content"] == "You run a port." else "0"

    trials = make_study(model, suite, levels=["brief", PORT], agent=agent).run().trials
    assert dict(zip(trials.level, trials.score, strict=True)) == {"brief": 0, PORT.name: 1}
    skipped = 1
    with pytest.raises(AgentMistake, match="did not send the variant's system message"):
        make_study(model, suite, levels=["brief", PORT], agent=agent).run()


def test_its_sentences_can_be_left_out_with_a_tools():
    suite = make_suite(system="You run a farm. It is big.\n\n- Be kind\n- Be quick")
    of_system = system_sentences(suite.system)
    gone = [of_system[1], of_system[2], sentences(suite.tools[0], "brief")[1]]
    variant = leave_out(suite.tools, "brief", gone, name="less", system=suite.system)
    assert variant.system == "You run a farm.\n\n- Be quick" and "scale" not in suite.tools[0].render(variant)
    assert leave_out([], variant, system_sentences(suite.system, variant), name="none").system == ""
    assert leave_out(suite.tools, "brief", gone[2:], name="less", system=suite.system).system is None

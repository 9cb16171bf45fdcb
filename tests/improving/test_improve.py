import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.improving.improve import improve
from corral_nb.improving.leakage import copied_from, without_examples
from corral_nb.improving.proposal import read_proposal
from corral_nb.improving.sealed import is_sealed, tail_of
from corral_nb.results.stats import Paired

from helpers import Scripted, call

RULE = "Give the time in minutes."
FILLER = "It is blue. It hums. It is old. It was dear. It is heavy. It is clean. It is shared. It is level."


def spin(time: int) -> str:
    """Run the centrifuge.

    [DETAILED] The rotor is chilled. [/DETAILED]

    Args:
        time: How long.
    """
    return "done"


def described(name, description, **properties):
    return cn.Tool.from_schema({"name": name, "description": description, "properties": properties})


def hours(count):
    return [cn.Task(f"t{n}", f"Spin for {n} hours.", target=f"spin(time={60 * n})") for n in range(2, count + 2)]


class Agent:
    """Converts to minutes only if told to. It keeps the requests."""

    def __init__(self):
        self.requests = []

    def __call__(self, request):
        self.requests.append(json.dumps(request["messages"]))
        system, task = (request["messages"][index]["content"] for index in (0, -1))
        knows = "in minutes" in system and "in hours" not in system
        return call("spin", time=int(re.search(r"\d+", task)[0]) * (60 if knows else 1))


def make_study(model, tools=(spin,), tasks=20, **options):
    tasks = hours(tasks) if isinstance(tasks, int) else tasks
    suite = cn.Suite("lab", tools=tools, tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
    return cn.Study(suite, model, **{"levels": "minimal", "repeats": 1, "path": None, **options})


@pytest.mark.parametrize(("level", "line"), [("minimal", "Run the centrifuge."), ("brief", "required): How long.")])
def test_a_missing_fact_is_written_unseen_by_sealed_tasks_and_adopted(level, line):
    writer, study = Scripted(f'Here it is:\n"{RULE}"'), make_study(Agent(), levels=level)
    found = improve(study, writer=writer)
    assert (found.decision, found.difference) == ("adopt", 1) and 0 < found.low < 1 and found.tokens_saved < 0
    assert f"{line} {RULE}" in found.diff() and "rotor" not in found.diff()
    assert set(found.results.trials["task"]) == set(found.sealed) < {task.id for task in study.suite.tasks}
    seen = json.dumps(writer.requests)
    assert "Spin for" in seen and not [t for t in study.suite.tasks if t.id in found.sealed and t.prompt in seen]
    assert found.low == pytest.approx(found.results.compare(level)["low"][0])
    assert repr(found).startswith("Adopt") and f"{RULE}</ins>" in found._repr_html_()
    assert all("not that it is true" in shown for shown in (found.diff(), found._repr_html_()))


def test_the_writer_sees_the_request_of_a_long_conversation_and_may_not_copy_it():
    opening = [{"role": "system", "content": "Be careful. " * 100}]
    tasks = [cn.Task(task.id, [*opening, *task.messages], target=task.target) for task in hours(20)]
    writer, study = Scripted(RULE), make_study(Agent(), tasks=tasks)
    improve(study, writer=writer)
    assert "Request: Spin for" in writer.requests[0]["messages"][0]["content"]
    assert copied_from(study.suite, "To spin for 7 hours, take care.", "") == "Spin for 7 hours"


@pytest.mark.filterwarnings("error")
def test_tasks_that_each_have_their_own_tool_have_both_tools_mended():
    def agent(request):
        system, task = (request["messages"][index]["content"] for index in (0, -1))
        return call(task.split()[0], time=int(re.search(r"\d+", task)[0]) * (60 if "in minutes" in system else 1))

    tools = [described(name, f"Use the {name}.", time={"type": "integer"}) for name in ("oven", "shaker")]
    tasks = [
        cn.Task(f"{tool.name}{n}", f"{tool.name} for {n} hours.", target=f"{tool.name}({60 * n})", tools=[tool])
        for tool in tools
        for n in range(2, 14)
    ]
    start = cn.Variant("minimal", replace={"oven": "Heat it."}, name="start")
    found = improve(make_study(agent, (), tasks, levels=start), writer=Scripted(RULE))
    assert (found.decision, found.difference) == ("adopt", 1) and found.diff().count(RULE) == 2


def test_two_faults_in_one_call_are_mended_in_turn():
    def agent(request):
        system, task = (request["messages"][index]["content"] for index in (0, -1))
        n = int(re.search(r"\d+", task)[0])
        return call("f", **{name: n if f"Copy {name}." in system else 0 for name in "xy"})

    def writer(request):
        return "Copy x." if "argument `x`" in request["messages"][0]["content"] else "Copy y."

    tasks = [cn.Task(n, f"Do {n}.", target=f"f({n}, {n})") for n in range(1, 21)]
    found = improve(make_study(agent, [described("f", "", x={}, y={})], tasks), writer=writer)
    assert found.decision == "adopt" and "+Copy x. Copy y." in found.diff()


@pytest.mark.parametrize(
    "reply",
    [
        "Here is the sentence:\n```text\n{}\n```\nThis should fix the failures above.",
        'Sure! Here is a sentence to add: "{}"',
        "I would add this:\n\n> {}\n\nIt tells the agent the unit.",
        "**Sentence:** {}\n\nExplanation: the agent did not know that it is in minutes.",
        "Of course. {} I hope that this helps!",
        "**{}**",
    ],
)
def test_a_writers_talk_is_left_out(reply):
    found = improve(make_study(Agent()), writer=Scripted(reply.format(RULE)))
    assert f"+Run the centrifuge. {RULE}\n" in found.diff()


@given(
    st.lists(st.sampled_from(["```", "\n", '"', "**", "> ", ": ", "Replace 2:", "Here is", "It is.", " "]), max_size=9)
)
def test_a_proposal_is_one_line_of_the_writers_own_characters(parts):
    text, _ = read_proposal("".join(parts))
    characters = iter("".join(parts))
    assert "\n" not in text and all(character in characters for character in text.replace(" ", ""))


@pytest.mark.parametrize("text", ['"A-2" is the format.', "**Note:** it is so.", 'Format: "Row 1."', '"A." or "B."'])
def test_a_sentence_keeps_its_own_quotes_and_colons(text):
    assert read_proposal(text) == (text, 0)


def test_an_example_stays_with_its_rule():
    text = f"{RULE} For example, 100 hours are 6000."
    assert text in improve(make_study(Agent()), writer=Scripted(text)).diff()


def test_a_sentence_gets_no_credit_for_another_tools():
    def agent(request):
        system, task = (request["messages"][index]["content"] for index in (0, -1))
        return call(task.split()[0], time=int(task.split()[1]) * (60 if "in minutes" in system else 1))

    def writer(request):
        return RULE if "## spin" in request["messages"][0]["content"] else "Be careful."

    names = ["spin"] * 30 + ["wait"] * 10
    tasks = [cn.Task(n, f"{name} {n} hours", target=f"{name}({60 * n})") for n, name in enumerate(names, 1)]
    tools = [described("spin", "Spin.", time={}), described("wait", "Wait.", time={})]
    found = improve(make_study(agent, tools, tasks), writer=writer)
    assert found.decision == "adopt" and list(found.variant.replace) == ["spin"]


def test_a_sentence_gets_no_blame_for_another_tools_deletion():
    def agent(request):
        name, path = request["messages"][-1]["content"].split()
        return call(name if "replaces" in request["messages"][0]["content"] else "write", path=path)

    names = ["write", "edit"] * 12
    tasks = [cn.Task(n, f"{name} f{n}", target=f"{name}('f{n}')") for n, name in enumerate(names)]
    tools = [described("write", "Write. It replaces.", path={}), described("edit", "Edit. It hums.", path={})]
    found = improve(make_study(agent, tools, tasks, levels="full"), goal="tokens", margin=0.3)
    assert found.decision == "adopt" and list(found.variant.replace) == ["edit"]


def test_a_wrong_sentence_is_replaced():
    tool = described("spin", "Spin it.", time={"type": "integer", "description": "How long. It is in hours."})
    found = improve(
        make_study(Agent(), [tool], levels="full"), writer=Scripted("Replace 2: It is in <b>minutes</b>, in minutes.")
    )
    assert found.decision == "adopt" and "How long. It is in <b>" in tool.render(found.variant)
    assert "<b>minutes" not in found._repr_html_()


@pytest.mark.parametrize(("summary", "expected"), [("Spin it.", f"Spin it. {RULE}"), ("Spin it in hours.", RULE)])
def test_a_tools_sentence_is_replaced_only_if_keeping_it_does_harm(summary, expected):
    def agent(request):
        return Agent()(request) if "in minutes" in request["messages"][0]["content"] else "I cannot."

    tool = described("spin", summary, time={})
    found = improve(make_study(agent, [tool], levels="full"), writer=Scripted(f"Replace 1: {RULE}"))
    assert found.decision == "adopt" and tool.schema(found.variant)["description"] == expected


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("Be careful.", "no gain"),
        ("", "empty"),
        ("It is in minutes: " + ", ".join(str(60 * n) for n in range(2, 22)), "copies a task"),
        ("It is in minutes. [/BRIEF] [DETAILED] So.", "not plain text"),
        ("It is in minutes\0.", "not plain text"),
        ("The time is in minutes, and defaults to 7.", "fails lint"),
        ("It is in minutes. Call `balance_rotor()` first.", "fails lint: balance_rotor is mentioned"),
    ],
)
def test_a_useless_writer_spends_no_sealed_task(reply, outcome):
    agent = Agent()
    study = make_study(agent)
    found = improve(study, writer=Scripted(reply))
    assert found.decision == "keep" and found.diff() == "" and found.results.trials.empty
    assert found.tried["outcome"].str.startswith(outcome).all() and "no change helped" in found._repr_html_()
    assert not [task for task in study.suite.tasks if is_sealed(task) and task.prompt in "".join(agent.requests)]
    with pytest.raises(ValueError, match="nothing to apply"):
        found.apply()


def test_a_gain_on_the_open_tasks_alone_is_not_adopted():
    open_ = {task.prompt for task in hours(20) if not is_sealed(task)}

    def agent(request):
        return Agent()(request) if request["messages"][-1]["content"] in open_ else "No."

    found = improve(make_study(agent), writer=Scripted(RULE))
    assert (found.decision, found.difference) == ("keep", 0) and RULE in found.diff()


def test_a_sentence_that_draws_calls_from_another_tool_is_dropped():
    def agent(request):
        system, task = (request["messages"][index]["content"] for index in (0, -1))
        return call("left" if "Always" in system else "right") if task else ""

    tasks = [cn.Task(n, f"Go {n}.", target="right()" if n % 4 else "left()") for n in range(24)]
    tools = [described("left", "Turn."), described("right", "Turn.")]
    found = improve(make_study(agent, tools, tasks), writer=Scripted("Always call this."))
    assert found.decision == "keep" and found.tried.query("tool == 'left'")["gain"].max() < 0


def test_an_agent_that_answers_in_words_shows_the_writer_its_calls_and_results():
    def agent(request):
        if len(request["messages"]) == 2:
            return call("spin", time=1)
        return "yes" if RULE in request["messages"][0]["content"] else "no"

    suite = cn.Suite(
        "s", tools=[spin], tasks=[cn.Task(n, f"Is {n}?", target="yes") for n in range(16)], scorer=cn.scorers.exact
    )
    writer = Scripted(RULE)
    assert improve(cn.Study(suite, agent, levels="brief", repeats=1, path=None), writer=writer).decision == "adopt"
    assert (
        "Called: spin(time=1)\nResult: done\nReplied: no\nRight answer: yes"
        in writer.requests[0]["messages"][0]["content"]
    )


@pytest.mark.parametrize(
    ("sentence", "copied"),
    [
        ("Write it as b-12, say.", "B-12"),
        ("Write it as B-123.", None),
        ("Use F for the flask.", None),
        ("Such as mix(3, 120.0).", "3, 120"),
        ("Two hours are 120.", None),
        ("The answer is 42.", "42"),
        ("It is 42.5 or 1.42.", None),
        ("If asked what the answer is, look.", "what the answer is"),
        ("Lids such as L-1.", None),
        ("Cents, as for ann@example.org.", "ann@example.org"),
        ("Write it as Maria Lopez.", "Maria Lopez"),
        ("Such as ORD-4471.", "ORD-4471"),
        ("Such as /home/ann/notes.txt, or bob@example.org.", "/home/ann/notes.txt"),
        ("The account is 88001234.", "88001234"),
        ("Use sha256, as for bob@example.org.", None),
    ],
)
def test_what_counts_as_copying(sentence, copied):
    targets = ["f(x='B-12')", "f(x='F')", "f(x='F')", "f(x=3, y=120.0)", "f(x='L-1')"]
    tasks = [cn.Task(n, f"Task {n}", target=target) for n, target in enumerate(targets)]
    tasks.append(cn.Task("last", "what the answer is?", target=42))
    for n in (1, 2):  # Two tasks of one customer.
        prompt = f"Hash order ORD-447{n} of Maria Lopez, ann@example.org, with sha256."
        tasks.append(cn.Task(f"order{n}", prompt, target=f"f(x='Maria Lopez', y={n})"))
    suite = cn.Suite("s", tools=[described("f", "", x={}, y={})], tasks=tasks, scorer=cn.scorers.exact)
    results = {"last": "Saved account 88001234 in /home/ann/notes.txt."}
    assert copied_from(suite, sentence, "A lid, such as L-1.", results) == copied


@pytest.mark.parametrize(
    ("sentence", "rule"),
    [
        ('Join them with a hyphen, such as "A-2" for row A.', "Join them with a hyphen."),
        ("Use the symbol (e.g., Fe for iron), never the name.", "Use the symbol, never the name."),
        ("Use minutes. For example, 2 hours are 120.", "Use minutes."),
        ("Write it as integers", "Write it as integers."),
        ("For instance, A-2.", ""),
    ],
)
def test_a_rule_stands_without_its_examples(sentence, rule):
    assert without_examples(sentence) == rule


def test_a_right_rule_loses_only_the_example_that_copies_a_task():
    every_answer = ", ".join(str(60 * n) for n in range(2, 22))
    found = improve(make_study(Agent()), writer=Scripted(f"Give the time in minutes, such as {every_answer}."))
    assert found.decision == "adopt" and f"+Run the centrifuge. {RULE}\n" in found.diff()


def test_each_round_asks_in_another_way():
    writer = Scripted("Be careful.")
    improve(make_study(Agent()), writer=writer)
    prompts = [request["messages"][0]["content"] for request in writer.requests]
    assert len(set(prompts)) == 3 and ["Be careful." in each for each in prompts] == [False, False, True]


def test_max_cost_covers_the_whole_and_no_reply_is_bought_twice(llm):
    agent = Agent()
    llm.script = lambda body: RULE if len(body["messages"]) == 1 else agent(body)
    model = cn.Model("endpoint/mock", api_base=llm.url, price=(0, 50_000))  # A dollar a reply.
    study = make_study(model, path="s.db", max_cost=12, concurrency=1)
    for runs in (1, 2, 3):
        with pytest.warns(UserWarning, match=r"max_cost \(\$12\)"):
            found = improve(study)
        assert len(llm.requests) == 12 * runs and found.decision == "keep" and "for now" in repr(found)
    found = improve(study)
    assert found.decision == "adopt" and len(llm.requests) == 41 == len({json.dumps(each) for each in llm.requests})
    assert improve(study.replace(max_cost=0)).low == found.low and len(llm.requests) == 41


def test_each_further_test_on_the_same_tasks_has_a_wider_interval():
    study = make_study(Agent(), path="s.db")
    study.replace(levels=["minimal", "brief"]).run()
    first, second = (improve(study, writer=Scripted(text)) for text in (RULE, "It is in minutes."))
    study.suite.version = 2  # A new plan, of the same replies.
    again = improve(study, writer=Scripted(RULE))
    assert second.low < first.low == again.low and "test 2 on" in repr(second) and "98.33%" in repr(second)
    assert "test 2" not in repr(first) and sum(map(tail_of, range(1, 1000))) < 0.05


def test_a_function_that_answers_anew_gets_no_free_second_go():
    unlucky = next(task.prompt for task in hours(20) if is_sealed(task))
    fails_on = [unlucky]

    def agent(request):
        return "No." if request["messages"][-1]["content"] in fails_on else Agent()(request)

    study = make_study(agent, path="s.db")
    assert "test 2" not in repr(improve(study, writer=Scripted(RULE)))
    fails_on.clear()
    assert "test 2 on" in repr(improve(study, writer=Scripted(RULE)))


def test_too_few_tasks_are_refused_before_paying():
    agent = Agent()
    with pytest.raises(ValueError, match=r"need 5 sealed tasks"):
        improve(make_study(agent, tasks=4))
    with pytest.raises(ValueError, match=r"need 40 sealed tasks"):
        improve(make_study(agent), goal="tokens")
    assert not agent.requests
    assert Paired.of([0] * 39).bound(0.025) < -0.05 < Paired.of([0] * 40).bound(0.025)
    assert Paired.of([1] * 4).bound(0.025) < 0 < Paired.of([1] * 5).bound(0.025)


def test_tasks_that_share_no_tool_are_refused_before_paying():
    tasks = [cn.Task(n, f"Do {n}.", target=f"f{n}()", tools=[described(f"f{n}", "Do.")]) for n in range(20)]
    with pytest.raises(ValueError, match="share their tools"):
        improve(make_study(agent := Agent(), [], tasks))
    assert not agent.requests


def test_a_second_search_is_refused_if_its_test_could_not_pass_but_the_first_can_be_read_again():
    tasks = [task for task in hours(30) if is_sealed(task)][:5] + [task for task in hours(9) if not is_sealed(task)]
    study = make_study(cn.Model(agent := Agent(), reuse=True), tasks=tasks)
    assert improve(study, writer=Scripted(RULE)).decision == "adopt" == improve(study, writer=Scripted(RULE)).decision
    bought = len(agent.requests)
    with pytest.raises(ValueError, match="in test 2"):
        improve(study.replace(seed=1), writer=Scripted(RULE))
    assert len(agent.requests) == bought


def test_the_split_depends_on_the_prompt_alone():
    sides = [is_sealed(task) for task in hours(400)]
    twins = [cn.Task("x", [{"role": "user", "content": f" {t.prompt.upper()}\n"}], target=1) for t in hours(400)]
    assert sides == list(map(is_sealed, twins)) and 170 < sum(sides) < 230
    assert "".join(str(int(side)) for side in sides[:12]) == "101110110001"  # A release must not move a task across.


def test_a_group_is_sealed_whole_and_counts_once():
    def grouped(size):
        return [cn.Task(t.id, t.prompt, target=t.target, group=f"g{n // size}") for n, t in enumerate(hours(40))]

    found = improve(make_study(Agent(), tasks=grouped(2)), writer=Scripted(RULE))
    groups = {task.group for task in grouped(2) if task.id in found.sealed}
    assert len(found.sealed) == 2 * len(groups) and f"in {len(groups)} groups" in repr(found)
    assert found.low == Paired.of([1] * len(groups)).bound(0.025)
    with pytest.raises(ValueError, match="need 5 sealed groups"):
        improve(make_study(Agent(), tasks=grouped(10)))


def test_an_outage_on_the_sealed_side_counts_against_the_winner():
    lucky = [task.id for task in hours(20) if is_sealed(task)][:5]

    def setup(task):
        if is_sealed(task) and task.id not in lucky:
            raise cn.Outage("Down.")
        return {}

    suite = cn.Suite(
        "s", tools=[spin], tasks=hours(20), scorer=cn.scorers.expected_calls, mode="first_reply", setup=setup
    )
    found = improve(make_study(Agent()).replace(suite=suite), writer=Scripted(RULE))
    assert found.low > 0 and found.decision == "keep" and "against the winner" in repr(found)


def test_shortening_keeps_the_sentence_in_use_and_what_no_task_exercises():
    force = {"type": "boolean", "description": "Dangerous."}
    tools = [
        described("spin", f"Spin it. {FILLER[:20]} {RULE} {FILLER[21:]}", time={}, force=force),
        described("idle", FILLER),
    ]
    found = improve(make_study(Agent(), tools, 30, levels="full"), goal="tokens", margin=0.2)
    assert found.decision == "adopt" and found.tokens_saved > 25 and "tokens fewer" in repr(found)
    assert tools[0].schema(found.variant)["description"] == f"Spin it. {RULE}" and "Dangerous." in tools[0].render(
        found.variant
    )
    assert list(found.variant.replace) == ["spin"]


def test_a_sentence_that_another_tools_tasks_need_stays():
    def agent(request):
        return call("wait") if "Wait" in request["messages"][-1]["content"] else Agent()(request)

    tasks = hours(20) + [cn.Task(n, f"Wait {n}.", target="wait()") for n in range(12)]
    tools = [described("spin", "Spin it.", time={}), described("wait", "Wait. It hums. All times are in minutes.")]
    found = improve(make_study(agent, tools, tasks, levels="full"), goal="tokens", margin=0.2)
    assert (
        found.decision == "adopt" and tools[1].schema(found.variant)["description"] == "Wait. All times are in minutes."
    )


def test_a_tool_that_no_sealed_task_uses_is_not_shortened():
    def agent(request):
        return call("wait") if "Wait" in request["messages"][-1]["content"] else Agent()(request)

    waits = [cn.Task(n, f"Wait {n}.", target="wait()") for n in range(8)]
    tasks = hours(30) + [task for task in waits if not is_sealed(task)]
    tools = [described("spin", f"{RULE} It hums.", time={}), described("wait", "Wait. It hums.")]
    found = improve(make_study(agent, tools, tasks, levels="full"), goal="tokens", margin=0.3)
    assert found.decision == "adopt" and list(found.variant.replace) == ["spin"]
    assert [unit.state for unit in found.ladder.units if unit.tool == "wait"] == ["not tested"]


def test_nothing_is_deleted_where_every_trial_fails():
    found = improve(make_study(Agent(), [described("spin", FILLER, time={})], levels="full"), goal="tokens", margin=0.3)
    assert found.decision == "keep" and found.tried.empty


def test_a_winner_can_be_the_next_start():
    study = make_study(Agent(), [described("spin", f"Spin it. {FILLER}", time={})], 30)
    better = improve(study, writer=Scripted(RULE))
    shorter = improve(study.replace(levels=better.variant), goal="tokens", margin=0.3)
    assert shorter.decision == "adopt" and f"+Spin it. {RULE}\n" in shorter.diff()


@pytest.mark.parametrize(
    ("changes", "options", "words"),
    [
        ({"levels": ["minimal", "brief"]}, {}, "2 levels"),
        ({"formats": ["json", "xml"]}, {}, "2 formats"),
        ({"levels": cn.Variant("minimal", pad_to="full")}, {}, "pad_to"),
        ({"levels": cn.Variant("full", rename={"spin": "go"})}, {}, "hide, rename"),
        ({}, {"goal": "cost"}, "Choose from: score, tokens"),
        ({}, {"goal": "tokens", "writer": "local"}, "no writer"),
        ({}, {"margin": 5}, "below 1"),
        ({}, {"run": False}, 'are for goal="tokens"'),
        (
            {"levels": "full"},
            {"goal": "tokens", "margin": 0.5, "keep": ["The rotor is warm."]},
            "nearest is 'The rotor",
        ),
    ],
)
def test_bad_arguments_name_the_cure(changes, options, words):
    with pytest.raises(ValueError, match=words):
        improve(make_study(Agent(), **changes), **options)


def test_an_adopted_rewrite_is_applied_to_the_suites_file_and_then_reads_as_tested():
    source = '''import corral_nb as cn

def spin(time: int):
    """Run it."""

tasks = [cn.Task(n, f"Spin for {n} hours.", target=f"spin({60 * n})") for n in range(2, 22)]
suite = cn.Suite("lab", tools=[spin], tasks=tasks, scorer=cn.scorers.expected_calls, mode="first_reply")
'''
    Path("lab.py").write_text(source)
    study = cn.Study("lab.py", cn.Model(agent := Agent(), reuse=True), levels="minimal", repeats=1)
    assert improve(study, writer=Scripted(RULE)).apply() == [Path("lab.py").resolve()]
    assert Path("lab.py").read_text() == source.replace("Run it.", f"Run it. {RULE}")
    bought = len(agent.requests)
    assert (
        study.replace(suite=cn.load_suite("lab.py")).run().trials["score"].min() == 1 and len(agent.requests) == bought
    )

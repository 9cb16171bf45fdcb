"""A transcript's messages, and telling the trial's own from those of the prompt."""

from corral_nb.store.records import Trial
from corral_nb.suites.task import Call, request_in
from corral_nb.suites.transcript import Transcript, Turn, closing_messages, step_messages
from corral_nb.tools.content_blocks import text_of

PROMPT = [
    {"role": "user", "content": "Tide at Ys?"},
    {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "tide", "arguments": "{}"}}]},
    {"role": "tool", "content": "An earlier result."},
]


def step(text, *calls):
    return {"reply": {"role": "assistant", "content": text}, "calls": list(calls), "repairs": [], "error": None}


def test_the_prompts_earlier_calls_are_not_the_trials_own():
    call = {"name": "tide", "arguments": {"port": "Ys"}, "observation": "No port.", "error": "tool_error"}
    trial = Trial(status="refusal", error="Refused.", reason="No answer.", steps=[step(None, call), step("Sorry.")])
    transcript = Transcript([*PROMPT, *step_messages(trial.steps), *closing_messages(trial)])
    assert transcript.turns == [
        Turn("reply", "", [Call("tide", {"port": "Ys"})]),
        Turn("result", "No port.", error="tool_error"),
        Turn("reply", "Sorry.", []),
        Turn("fault", "Refused."),
        Turn("reason", "No answer."),
    ]
    assert (transcript.calls, transcript.results) == ([Call("tide", {"port": "Ys"})], ["No port."])


def test_a_call_that_was_not_run_has_no_result():
    transcript = Transcript(step_messages([step("", {"name": "tide", "arguments": {}})]))
    assert (transcript.calls, transcript.results) == ([Call("tide", {})], [])


def test_the_request_is_the_text_of_the_users_last_message():
    parts = [{"type": "text", "text": "A"}, {"type": "image_url"}, {"type": "input_text", "text": "B"}, "C"]
    assert request_in([*PROMPT, {"role": "user", "content": parts}]) == "ABC"
    assert text_of([{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": "A"}]) == "A"

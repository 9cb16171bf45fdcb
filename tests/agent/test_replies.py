import json
from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.agent.formats.registry import FORMATS
from corral_nb.suites.task import Call

from helpers import DATA, call


def write_file(path: str, content: Annotated[str, cn.Verbatim]): ...
def lookup(keyword: str, limit: int = 5): ...
def tag_items(ids: list[int], urgent: bool = False): ...


TOOLS = [cn.tool(each) for each in (write_file, lookup, tag_items)]
BY_NAME = {tool.name: tool for tool in TOOLS}
PROMPTED = ["json", "react", "xml"]


@pytest.mark.parametrize("case", json.loads((DATA / "replies.json").read_text()), ids=lambda case: case["id"])
def test_case(case):
    reply, expected = cn.parse_reply(case["reply"], TOOLS, case["format"]), case["expected"]
    assert json.dumps([vars(each) for each in reply.calls]) == json.dumps(expected.get("calls", []))
    assert (reply.final, bool(reply.error)) == (expected.get("final"), "error" in expected)


def native(arguments):
    return {"tool_calls": [{"id": "1", "function": {"name": "lookup", "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("format", "reply", "arguments", "repairs"),
    [
        ("json", f"Let me see. {call('lookup', keyword='a')}", {"keyword": "a"}, []),
        ("json", f"```json\n{call('lookup', keyword='a')}\n```", {"keyword": "a"}, ["code_fence"]),
        ("json", '{"name": "lookup", "arguments": {"keyword": "a\nb"}}', {"keyword": "a\nb"}, ["unescaped_newline"]),
        ("json", r'{"name": "lookup", "arguments": {"keyword": "\d+"}}', {"keyword": r"\d+"}, ["invalid_escape"]),
        ("json", '{name: "lookup", "keyword": 7,}', {"keyword": "7"}, ["unquoted_key", "trailing_comma", "call_shape", "unquoted_string"]),
        ("json", f'{{"tool_calls": [{call("lookup", keyword="007")}]}}', {"keyword": "007"}, ["call_shape"]),
        ("json", f"{call('lookup', keyword='x')}</think>{call('lookup', keyword='y')}", {"keyword": "y"}, []),
        ("json", f"{call('lookup', keyword='x')}\nObservation: 1\n{call('lookup')}", {"keyword": "x"}, ["invented_observation"]),
        ("native", call("lookup", keyword="a"), {"keyword": "a"}, ["call_as_text"]),
        ("native", f"On it.\n<tool_call>\n{call('lookup', keyword='</think>')}\n</tool_call>", {"keyword": "</think>"}, ["call_as_text"]),
        ("react", "<action>lookup</action><action_input>{}</action_input>\n<final_answer>4", {}, ["early_answer"]),
        ("native", native(""), {}, ["empty_arguments"]),
        ("native", native(json.dumps('{"limit": "3"}')), {"limit": 3}, ["double_encoded", "stringified_value"]),
        ("native", native('{"limit": 2.5}'), {"limit": 2.5}, []),
        ("xml", "<tool><request>lookup</request><keyword>&#65;&#x42;&nbsp;&x;</keyword></tool>", {"keyword": "AB&nbsp;&x;"}, ["unescaped_markup"]),
        ("xml", "<tool><keyword>007</keyword><request>lookup</request><limit>3</limit></tool>", {"keyword": "007", "limit": 3}, []),
    ],
)  # fmt: skip
def test_each_repair_is_recorded(format, reply, arguments, repairs):
    read = cn.parse_reply(reply, TOOLS, format)
    assert (read.calls, read.repairs) == ([Call("lookup", arguments)], repairs)


@pytest.mark.parametrize(
    ("format", "reply"),
    [
        ("json", ""),
        ("json", 'lookup("tin")'),
        ("json", '"name": "lookup", "arguments": {"keyword": "a"}'),
        ("json", '{"name": "lookup", "arguments": {"keyword": "say "hi""}}'),
        ("json", '{"name": "lookup", "arguments": {"limit": NaN}}'),
        ("json", '{"name": "lookup", "arguments": {"keyword": "a"}, "limit": 2}'),
        ("json", "<tool><request>lookup</request></tool>"),
        ("json", "<think>never closed"),
        ("xml", call("lookup", keyword="a")),
        ("xml", "<tool><request>lookup</request><keyword>a</keyword><keyword>b</keyword></tool>"),
        ("xml", "<tool><request>lookup</request><keyword>a</tool><tool><keyword>b</keyword></tool>"),
        ("react", "It is 12."),
        ("native", native('{"keyword": "a')),
        ("json", "x" * 1_000_001),
        ("json", '{"a":' * 100_000),
        ("xml", "<tool><request>other</request>" + "<a>" * 100_000),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_reply_without_one_reading_is_an_error(format, reply):
    read = cn.parse_reply(reply, TOOLS, format)
    assert (bool(read.error), read.calls, read.final) == (True, [], None)


@pytest.mark.parametrize("answer", ['{"name": "Ada", "age": 3}', "Use {a: it's} here", "a < b", "I used lookup(x).",
                                    "lookup(tin) = 4", "It took no <tool_call> at all.", "[think] is a tag"])  # fmt: skip
@pytest.mark.parametrize("format", ["json", "xml", "native"])
def test_an_answer_that_resembles_a_call_is_an_answer(format, answer):
    assert cn.parse_reply(answer, TOOLS, format).final == answer


@pytest.mark.parametrize("format", PROMPTED)
def test_a_call_cut_off_anywhere_is_never_completed_or_taken_for_an_answer(format):
    whole = Call("write_file", {"path": "a.txt", "content": 'x = "}"'})
    text = FORMATS[format].write([whole], BY_NAME)["content"]
    for end in range(1, len(text)):
        read = cn.parse_reply(text[:end], TOOLS, format)
        assert read.error or read.calls == [whole], text[:end]


PIECES = ["]]>", "</tool>", "</content>", "<![CDATA[", "\r\n", "```", " ", "&amp;", "\\", '"', "null", "12", "<think>",
          "\nObservation:", "</action_input>", "{", "]", "é"]  # fmt: skip
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=6).map("".join)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | NUMBERS | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
SCALARS = [({"type": "string"}, TEXT), ({"type": "integer"}, st.integers()), ({"type": "number"}, NUMBERS),
           ({"type": "boolean"}, st.booleans()), ({"type": "null"}, st.none()), ({}, ANYTHING)]  # fmt: skip


def objects(fields):
    schema = {"type": "object", "properties": {name: node for name, (node, _) in fields.items()}}
    return schema, st.fixed_dictionaries({}, optional={name: values for name, (_, values) in fields.items()})


def fields_of(inner):
    return st.dictionaries(st.sampled_from(["a", "item", "request", "name", "arguments", "tool"]), inner, max_size=3)


TYPES = st.recursive(
    st.sampled_from(SCALARS),
    lambda inner: (
        inner.map(lambda each: ({"type": "array", "items": each[0]}, st.lists(each[1], max_size=3)))
        | st.tuples(inner, inner).map(lambda two: ({"anyOf": [two[0][0], two[1][0]]}, two[0][1] | two[1][1]))
        | fields_of(inner).map(objects)
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(fields_of(TYPES).map(objects), TEXT, st.data())
def test_any_arguments_that_fit_a_schema_read_back_equal_in_every_format(described, content, data):
    schema, values = described
    tools = {**BY_NAME, "probe": cn.Tool.from_schema({"name": "probe", "parameters": schema})}
    calls = [Call("probe", data.draw(values)), Call("write_file", {"content": content, "path": content})]
    for format in FORMATS.values():
        reply = format.read(format.write(calls, tools), tools)
        assert (reply.calls, reply.repairs, reply.error) == (calls, [], None), format.name


@given(st.lists(st.sampled_from([*PIECES, "<tool>", "<request>", "lookup", "</request>", "<action>", "</action>",
    "<action_input>", '"name"', ":", ",", "}", "[", "<ids>", "</ids>", "<final_answer>", "'"]), max_size=20).map("".join))  # fmt: skip
def test_any_reply_is_exactly_one_of_calls_answer_and_error(text):
    for format in FORMATS:
        reply = cn.parse_reply(text, TOOLS, format)
        assert bool(reply.calls) + (reply.final is not None) + bool(reply.error) == 1


def test_xml_reads_nested_elements():
    row = {
        "type": "object",
        "properties": {"n": {"type": "integer"}, "tags": {"type": "array", "items": {"type": "string"}}},
    }
    tool = cn.Tool.from_schema({"name": "f", "parameters": {"properties": {"rows": {"type": "array", "items": row}}}})
    text = "<tool><request>f</request><rows><item><n>1</n><tags><item>2</item></tags></item><item><tags/></item></rows></tool>"
    assert cn.parse_reply(text, [tool], "xml").calls[0].arguments == {"rows": [{"n": 1, "tags": ["2"]}, {"tags": []}]}


@pytest.mark.parametrize("name", ["$top", "@type", "filter[name]", "x:y", "2fa", "page size", "-i", "request", "tool"])
def test_xml_takes_any_name_that_the_schema_declares(name):
    inner = {"type": "object", "properties": {name: {"type": "integer"}}}
    schema = {"type": "object", "properties": {name: {"type": "string"}, "inner": inner}}
    tool = cn.Tool.from_schema({"name": "rows", "inputSchema": schema})
    made = Call("rows", {name: "a", "inner": {name: 5}})
    written = FORMATS["xml"].write([made], {})["content"]
    nested = f"<tool><request>rows</request><{name}>a</{name}><inner><{name}>5</{name}></inner></tool>"
    assert cn.parse_reply(written, [tool], "xml").calls == cn.parse_reply(nested, [tool], "xml").calls == [made]

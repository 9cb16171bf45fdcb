import json

import jsonschema
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import corral_nb as cn
from corral_nb.tools.tool import BadArguments

from helpers import Scripted, call, make_study, make_suite

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


def make(parameters, **options):
    return cn.Tool.from_schema({"name": "f", "description": "Do.", "inputSchema": parameters}, **options)


def one(node, **more):
    return {"properties": {"a": node}, **more}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def fits(tool, arguments):
    try:
        tool.check(arguments)
    except BadArguments:
        return False
    return True


ADD = {"properties": {"op": {"const": "add"}, "line": {**STRING, "description": "PROSE"}}, "required": ["op", "line"]}
WIPE = {"description": "PROSE too", "properties": {"op": {"const": "wipe"}}, "required": ["op"]}
TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": ref("Tree")}, "n": INTEGER}}
CASES = {
    "top-level anyOf": ({"anyOf": [ADD, WIPE]}, "f(op, line)", {"op": "add", "line": "x"}, {"op": "add"}),
    "top-level oneOf of refs": ({"oneOf": [ref("A"), ref("W")], "$defs": {"A": ADD, "W": WIPE}}, "wipe", {"op": "wipe"}, {"op": "wipe", "lien": "x"}),
    "one of two arguments": ({"properties": {"a": INTEGER, "b": INTEGER}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, "Set 2:\n- b (any, required)", {"b": 1}, {}),
    "top-level allOf": ({"allOf": [one(INTEGER, required=["a"]), {"properties": {"a": {"minimum": 1}, "b": STRING}}]}, "a (integer, minimum 1, required", {"a": 1, "b": ""}, {"a": 0}),
    "top-level ref": ({**ref("A"), "$defs": {"A": ADD}}, "f(op, line)", {"op": "add", "line": ""}, {}),
    "recursive top level": ({**ref("Tree"), "$defs": {"Tree": TREE}}, "kids (list of Tree", {"kids": [{"n": 1}]}, {"kids": [{"n": ""}]}),
    "ref to the root": (one({"$ref": "#"}), "a (Arguments", {"a": {"a": {}}}, {"a": {"b": 1}}),
    "if and then": (one(INTEGER, **{"if": one({"const": 1}), "then": {"properties": {"b": {**STRING, "description": "PROSE"}}, "required": ["b"]}}), "must also fit", {"a": 1, "b": ""}, {"a": 1}),
    "true and false": ({"properties": {"a": True, "b": False}}, "f(a)", {"a": [1]}, {"b": 1}),
    "draft-07 tuple": (one({"type": "array", "items": [INTEGER, {**STRING, "description": "PROSE"}], "additionalItems": False}), "list [integer, string]", {"a": [1, ""]}, {"a": [1, "", 2]}),
    "chained refs": (one(ref("A"), **{"$defs": {"A": ref("B"), "B": INTEGER}}), "a (integer", {"a": 1}, {"a": ""}),
    "indexed and escaped ref": ({"properties": {"x/y": {"anyOf": [INTEGER, STRING]}, "a": {"$ref": "#/properties/x~1y/anyOf/0"}}}, "a (integer", {"a": 1}, {"a": ""}),
    "allOf around a ref": (one({"allOf": [ref("A")], "description": "PROSE"}, **{"$defs": {"A": INTEGER}}), "a (integer", {"a": 1}, {"a": ""}),
    "Unicode pattern": (one({**STRING, "pattern": r"^(?<word>\p{L}+)\u{21}$"}), "pattern", {"a": "Łódź!"}, {"a": "1!"}),
    "Unicode keys": (one({"type": "object", "patternProperties": {r"^\p{Lu}": INTEGER}, "additionalProperties": False}), "object", {"a": {"Ł": 1}}, {"a": {"ł": 1}}),
    "drafts 3 and 4": (one({**INTEGER, "required": True, "minimum": 0, "exclusiveMinimum": True}), "exclusiveMinimum 0, required", {"a": 1}, {"a": 0}),
    "OpenAPI": (one({**STRING, "nullable": True, "example": "SAMPLE", "x-hint": "PROSE", "$comment": "PROSE"}), "nullable", {"a": None}, {"a": 1}),
    "Gemini's and Python's types": ({"type": "OBJECT", "properties": {"a": {"type": "int", "enum": None}}}, "a (integer", {"a": 1}, {"a": ""}),
    "required but not listed": ({"required": ["a"]}, "a (any, required", {"a": 1}, {}),
    "nested choice": (one({"type": "object", "properties": {"b": INTEGER, "c": INTEGER}, "oneOf": [{"required": ["b"]}, {"required": ["c"]}]}), "object, with c", {"a": {"c": 1}}, {"a": {"b": 1, "c": 1}}),
}  # fmt: skip


@pytest.mark.parametrize(("parameters", "shown", "good", "bad"), CASES.values(), ids=CASES)
def test_a_real_schema_is_shown_levelled_and_enforced(parameters, shown, good, bad):
    before = json.dumps(parameters)
    tool = make(parameters)
    assert shown in tool.render("minimal")
    assert fits(tool, good) and not fits(tool, bad)
    assert cn.parse_reply(call("f", **good), [tool], "json").calls[0].arguments == good
    for word, hidden_at, shown_at in [("PROSE", "minimal", "brief"), ("SAMPLE", "syntactical", "comprehensive")]:
        assert word not in json.dumps(tool.schema(hidden_at))
        assert (word in tool.render(shown_at)) == (word in before)
    assert tool.schema(cn.Variant("full", replace=tool)) == tool.schema("full")
    assert json.dumps(parameters) == before


def doubling(key):
    pair = {"anyOf": lambda inner: [inner, inner], "properties": lambda inner: {"l": inner, "r": inner}}[key]
    return {**{f"D{index}": {key: pair(ref(f"D{index + 1}"))} for index in range(30)}, "D30": INTEGER}


def nested(depth):
    node = INTEGER
    for _ in range(depth):
        node = one(node)
    return node


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (one({"type": "text"}), r'#/properties/a, type is "text", but .* is not one of .*string'),
        (one({"minimum": "1"}), "minimum .* not of type 'number'"),
        (one({"pattern": "("}), "regular expression"),
        (one("string"), "properties .* not of type 'object'"),
        (one(INTEGER, required="a"), "required .* not of type 'array'"),
        ({"type": "array"}, "takes an object"),
        (one(ref("Absent")), "does not define"),
        (one({"if": {"$ref": "other.json#/a"}}), "does not define"),
        (one(ref("A"), **{"$defs": {"A": {"anyOf": [INTEGER, ref("A")]}}}), "defined by itself"),
        (one(ref("D0"), **{"$defs": doubling("properties")}), "over 10,000 parts"),
        ({"properties": {"a": ref("D0"), "t": ref("Tree")}, "$defs": {**doubling("anyOf"), "Tree": TREE}}, "over 10,000 parts"),
        (nested(50), "nested over"),
        (nested(5000), "nested over"),
    ],
)  # fmt: skip
def test_a_schema_that_is_invalid_or_blows_up_is_refused_at_once(parameters, message):
    with pytest.raises(ValueError, match=f"parameters of f .*{message}"):
        make(parameters)


VALUES = st.recursive(
    st.sampled_from([0, 3, "", "b", True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)
SCHEMAS = st.recursive(
    st.sampled_from([True, INTEGER, STRING, {"minimum": 1}, {"enum": [0, "b"]}, {"required": ["a"]}, {"description": "PROSE"}, ref("A")]),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"properties": st.dictionaries(st.sampled_from("ab"), inner), "additionalProperties": st.just(True)}),
        st.fixed_dictionaries({"items": inner | st.lists(inner, min_size=1, max_size=2)}),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=1, max_size=2)),
        st.dictionaries(st.sampled_from(["not", "if", "then"]), inner),
    ),
    max_leaves=6,
)  # fmt: skip


@given(SCHEMAS, st.lists(VALUES, min_size=5, max_size=5))
def test_any_schema_accepts_what_the_original_does_and_hides_its_prose(node, values):
    original = one(node, **{"$defs": {"A": {"type": ["integer", "array"], "items": ref("A")}}})
    tool, judge = make(original), jsonschema.Draft7Validator(original)
    assert [fits(tool, {"a": value}) for value in values] == [judge.is_valid({"a": value}) for value in values]
    assert "PROSE" not in tool.render("minimal") + json.dumps(tool.schema("minimal"))
    variant = cn.Variant("full", replace=tool)
    assert cn.Variant(**json.loads(json.dumps(variant.arguments()))) == variant


def test_examples_of_a_field_are_dropped_with_the_examples():
    def probe(x: int = pydantic.Field(json_schema_extra={"example": "SAMPLE"})): ...

    levels = ["minimal", cn.Variant("full", drop="examples"), "comprehensive"]
    assert ["SAMPLE" in cn.tool(probe).render(level) for level in levels] == [False, False, True]


def test_a_schema_with_a_function_runs_with_defaults_and_hidden_arguments():
    def run(a, unit, db, **others):
        return f"{a} {unit} {db} {others}"

    properties = {"a": INTEGER, "unit": {**STRING, "default": "g"}, "$top": INTEGER, "key": STRING}
    tool = cn.tool(make({"properties": properties}, function=run), hidden_args=["key"], name="g")
    model = Scripted(call("g", a="1", **{"$top": 2}), "42")
    make_study(model, make_suite(1, tools=[tool], setup=lambda task: {"db": "D", "key": "K"})).run()
    assert "g(a, unit, $top)" in model.requests[0]["messages"][0]["content"]
    assert "1 g D {'$top': 2, 'key': 'K'}" in model.requests[-1]["messages"][-1]["content"]
    with pytest.raises(TypeError, match=r"each of the schema's arguments.*'a'"):
        make(one(INTEGER), function=lambda b: b)

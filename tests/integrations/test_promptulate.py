"""Promptulate's and Langroid's ways of writing a tool."""

import json

import pydantic
import pytest

import corral_nb as cn
from corral_nb import Field, ToolMessage, XMLToolMessage

from helpers import Scripted, call


def web_search(keyword: str) -> str:
    """Look something up.
    Args:
        keyword: what to look for
    """
    return f"{keyword}: sunny"


def test_function_to_tool_schema_has_promptulates_shape_and_order():
    expected = {"type": "object", "properties": {"keyword": {"type": "string"}}, "required": ["keyword"]}
    expected |= {"description": web_search.__doc__, "name": "web_search"}
    assert json.dumps(cn.function_to_tool_schema(web_search)) == json.dumps(expected)


def test_tool_agent_returns_the_answer_and_prints_the_trace(capsys):
    model = Scripted(
        '<thought>Look.</thought><action>web_search</action><action_input>{"keyword": "Oslo"}</action_input>',
        "<final_answer>Sunny.</final_answer>",
    )
    assert cn.ToolAgent(tools=[web_search], model=model).run("Weather?") == "Sunny."
    assert capsys.readouterr().out.splitlines() == [
        "[User] Weather?", "[Thought] Look.", "[Action] web_search args: {'keyword': 'Oslo'}",
        "[Observation] Oslo: sunny", "[Agent Result] Sunny.",
    ]  # fmt: skip
    assert repr(cn.ToolAgent(tools=[web_search]).model) == "cn.Model('local', temperature=0)"


def test_tool_agent_raises_rather_than_make_up_an_answer():
    with pytest.raises(RuntimeError, match="max_steps"):
        cn.ToolAgent([web_search], model=Scripted(call("web_search")), format="json", max_steps=2).run("?")


@pytest.mark.filterwarnings("ignore:Using extra keyword")
@pytest.mark.parametrize("field", [Field, pydantic.Field])
def test_an_xml_tool_gets_its_code_byte_for_byte(field):
    received = []

    class CodeTool(XMLToolMessage):
        request: str = "code_tool"
        purpose: str = "Saves <code> under <filepath>"
        filepath: str = field(..., description="Where.")
        code: str = field(..., description="What.", verbatim=True)

        def handle(self):
            received.append(self.code)

    code = "  if a[b[0]]>1:\r\n```\n</tool> &amp;\n"
    model = Scripted(
        f"<tool><request>code_tool</request><filepath>a</filepath><code><![CDATA[{code}]]></code></tool>", "Done."
    )
    assert cn.ToolAgent(tools=[CodeTool], model=model).run("Write it.") == "Done."
    assert received == [code]
    assert "<code><![CDATA[" in model.requests[0]["messages"][0]["content"]
    assert "verbatim" not in json.dumps(cn.tool(CodeTool).schema("full"))


class SendTool(ToolMessage):
    request: str = "send"
    purpose: str = "[BRIEF] Sends. [/BRIEF] [DETAILED] By post. [/DETAILED]"
    to: str = Field("me", description="[ARGS_BRIEF] Who. [/ARGS_BRIEF] [ARGS_DETAILED] A name. [/ARGS_DETAILED]")

    def handle(self):
        return f"{self.request} to {self.to}"


@pytest.mark.parametrize("bases", [(SendTool, XMLToolMessage), (XMLToolMessage, SendTool)])
def test_xml_mixes_into_an_existing_tool_whose_tags_follow_the_levels(bases):
    class XMLSendTool(*bases):
        pass

    assert (cn.ToolAgent([XMLSendTool]).format, cn.ToolAgent([SendTool]).format) == ("xml", "react")
    assert XMLSendTool().handle() == "send to me"
    assert (
        cn.tool(XMLSendTool).render("brief")
        == '## send(to)\nSends.\nArguments:\n- to (string, optional, default "me"): Who.'
    )
    assert all(words in cn.tool(XMLSendTool).render("detailed") for words in ("By post.", "A name."))


def test_a_variant_renames_and_hides_tools():
    def weigh(item: str) -> str:
        return f"{item}: 42"

    def burn(item: str): ...

    model = Scripted('{"name": "scale", "arguments": {"item": "pear"}}', "42")
    level = cn.Variant("full", rename={"weigh": "scale"}, hide=["burn"])
    assert cn.ToolAgent([weigh, burn], model=model, format="json", level=level).run("How heavy?") == "42"
    sent = str(model.requests[-1])
    assert "pear: 42" in sent and "burn" not in sent and "weigh(" not in sent

"""Know a call that is in another notation than the one asked for, so that it is never taken for the answer."""

from __future__ import annotations

import re
from collections.abc import Iterable

# Models' own markers, which prose has no use for.
_MARKER = re.compile(
    "|".join(
        [
            r"<\|python_(?:tag|start)\|>|<function=[\w.-]",  # Llama, Qwen Coder
            r"<(?:\w++:)?tool_call>\s*+(?:[{\[<`]|\Z)|\n</tool_call>",  # Qwen, SmolLM, MiniMax
            r"\[TOOL_CALLS\]",  # Mistral
            "<\uff5c(?:tool\u2581call|DSML\uff5c)",  # DeepSeek
            r"```tool_(?:code|call)|<start_function_call>",  # Gemma
            r"<\|tool_call",  # Gemma, Granite, Kimi, Phi
            r"to=functions\.[\w-]|<\|call\|>",  # gpt-oss
            r"<invoke name=",  # Claude
            r"<function_calls>\s*+(?:[{\[<`]|[\w.]++\(|\Z)",  # Olmo
            r"<\|START_ACTION\|>",  # Cohere
            r"<tool>\s*+<request>",  # Our xml.
        ]
    )
)
_WRAPPER = r"<[\w:|]{0,20}(?i:call|tool|function)[\w|]{0,20}>"  # Any tag that speaks of calls.


def holds_call(text: str, tool_names: Iterable[str]) -> bool:
    name = f"(?:{'|'.join(map(re.escape, tool_names)) or '(?!)'})"
    named = rf"""["']?(?:name|tool)["']?\s*+:\s*+["']{name}["']"""
    # "sqrt(16) = 4" is an answer, and so is "I used sqrt(16)."
    python = rf"""(?:print\()?(?:(?:functions|default_api)\.)?{name}\((?:\s*+(?:\w++=|["'])|[^\n]*+(?<=[)\],(`]))"""
    opening = rf"{python}|{name}\s*+\{{|<(?:{name}|action|tool|tool_call|request)>|Action: *{name}\b|\{{\s*+{named}"
    anywhere = (
        rf"""{named}\s*+,\s*+["']?(?:arguments|parameters|args)\b|<(?:action|tool_call)>\s*+{name}(?![\w ])"""
        rf"|\nAction: *{name}\s*+Action Input:|{_WRAPPER}\s*+\[?{name}\("
    )
    last_line = text.rstrip("` \n").rpartition("\n")[2]
    return bool(
        _MARKER.search(text)
        or re.search(anywhere, text)
        or re.match(rf"(?:```\w*+|[\s`\[])*+(?:{opening})", text)
        or re.match(rf"[\s`\[]*+{python}", last_line)
    )

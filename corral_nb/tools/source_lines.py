"""Find the lines of a tool's docstring in its source."""

from __future__ import annotations

import ast
import inspect
import re
from typing import Any

from corral_nb.tools.signature import underlying
from corral_nb.tools.tool import Tool

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def docstring_node(definition: Definition) -> ast.expr | None:
    """The literal that documents a function or a class."""
    first = definition.body[0]
    return first.value if isinstance(first, ast.Expr) and ast.get_docstring(definition) is not None else None


def _purpose_node(definition: Definition) -> ast.expr | None:
    fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
    return next((node.value for node in fields if ast.unparse(node.target) == "purpose"), None)


def lines_of(node: Any, source: str, offset: int = 0) -> tuple[int, ...]:
    """The source line of each line of a text. They differ in number where it has escapes."""
    literal = ast.get_source_segment(source, node) or ""
    lines = [node.lineno + offset]
    current = lines[0]
    for token in re.findall(r"\n" if literal[0] in "rR" else r"\\.|\n", literal, re.DOTALL):
        current += token.endswith("\n")
        if token in ("\n", r"\n"):
            lines.append(current)
    return tuple(lines)


def line_at(tool: Tool, offset: int) -> int:
    """The line in the file or cell. Without source, the line in the docstring."""
    index = tool.doc.text.count("\n", 0, offset)
    lines = tool.source_lines
    if not lines and tool.function and tool.arguments_model:  # Any other function did not give the docstring.
        try:
            text, first = inspect.getsourcelines(underlying(tool.function))
            # Dedenting would fail on a docstring whose own indentation is lost.
            source = "if True:\n" + "".join(text) if text[0][0].isspace() else "\n" + "".join(text)
            definition = next(node for node in ast.walk(ast.parse(source)) if isinstance(node, Definition))
            node = _purpose_node(definition) if tool.message_class else docstring_node(definition)
            lines = lines_of(node, source, first - 2) if node else (definition.lineno + first - 2,)
        except (OSError, TypeError, SyntaxError, StopIteration):
            pass
    return lines[min(index, len(lines) - 1)] if lines else index + 1

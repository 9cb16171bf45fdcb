"""Find the lines of a tool's docstring in its source."""

from __future__ import annotations

import ast
import inspect
import re

from corral_nb.tools.signature import underlying
from corral_nb.tools.tool import Tool

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def docstring_node(definition: Definition) -> ast.expr | None:
    """The literal that documents a tool: a function's docstring or a class's `purpose`."""
    if isinstance(definition, ast.ClassDef):
        fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
        return next((node.value for node in fields if ast.unparse(node.target) == "purpose"), None)
    first = definition.body[0]
    return first.value if isinstance(first, ast.Expr) and ast.get_docstring(definition) is not None else None


def lines_of(definition: Definition, source: str, offset: int = 0) -> tuple[int, ...]:
    """The source line of each docstring line. They differ in number where the text has escapes."""
    node = docstring_node(definition)
    if node is None:
        return (definition.lineno + offset,)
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
    if not lines and tool.function:
        try:
            text, first = inspect.getsourcelines(underlying(tool.function))
            # Dedenting would fail on a docstring whose own indentation is lost.
            source = "if True:\n" + "".join(text) if text[0][0].isspace() else "\n" + "".join(text)
            definition = next(node for node in ast.walk(ast.parse(source)) if isinstance(node, Definition))
            lines = lines_of(definition, source, first - 2)
        except (OSError, TypeError, SyntaxError, StopIteration):
            pass
    return lines[min(index, len(lines) - 1)] if lines else index + 1

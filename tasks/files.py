r"""32 files to write, thick with quotes, backslashes, newlines and angle brackets.

It tests Langroid's claim that code suffers inside JSON. The model is shown a file and must write it through
WriteFileTool. Python is scored on its syntax tree, and other files on their bytes, apart from one newline at
the very end, which a prompt cannot show. Nothing that a model writes is ever run.

With max_steps=1 a study measures the first attempt alone; with more, the model can mend a broken call.
"""

import ast
import warnings
from typing import Any

import corral_nb as cn

FILES = {
    "greet.py": 'print("It\'s \\"fine\\"")',
    "newline.py": 'text = "a\\nb"\nprint(text)',
    "digits.py": 'import re\nP = re.compile(r"\\d+\\.\\d+")',
    "folder.py": 'home = "C:\\\\new\\\\table"',
    "compare.py": "def within(x):\n    return 0 < x and x > -1",
    "mask.py": "low = value & 0xFF\nhigh = value >> 8",
    "doc.py": 'def f():\n    """Say "hi"."""\n    return \'hi\'',
    "grid.py": "ok = grid[row[0]]>2",
    "fstring.py": "s = f\"{d['k']!r:>8}\"",
    "tab.py": 'cells = line.split("\\t")',
    "link.py": "tag = '<a href=\"x\">go</a>'",
    "escape.py": 'safe = s.replace("&", "&amp;")',
    "nested.py": "for i in xs:\n    if i < 3:\n        print('<', i)",
    "table.py": 'd = {"a": "\\\\", "b": "\'"}',
    "bytes.py": 'magic = b"\\x89PNG\\r\\n"',
    "arrow.py": 'def name(x: int) -> str:\n    return "<%d>" % x',
    "page.html": '<p class="a">Tom &amp; Co</p>',
    "list.html": "<ul>\n  <li>one</li>\n</ul>",
    "note.xml": '<note to="Al">\n<content>hi</content>\n</note>',
    "data.json": '{"path": "a\\\\b", "say": "\\"hi\\""}',
    "sum.tex": "\\frac{a}{b} < \\beta \\times \\nu",
    "rows.tex": "a & b \\\\\nc & d \\\\",
    "count.sh": 'grep -c "^a" <in.txt >out.txt 2>&1',
    "echo.sh": "printf '%s\\n' \"$HOME\"",
    "query.sql": "SELECT \"name\" FROM t\nWHERE a <> 'it''s';",
    "hello.c": '#include <stdio.h>\nint main() { puts("hi\\n"); }',
    "map.cpp": 'std::map<int, std::vector<int>> m;\nstd::cout << "n=" << m.size();',
    "test.js": 'const ok = (s) => /\\w+\\\\/.test(s) && s !== "";',
    "quote.csv": 'id,said\n1,"she said ""no"""',
    "paths.ini": "[paths]\nroot=C:\\temp\\new",
    "config.yaml": 'say: "a: \\"b\\""\nlines: >\n  one',
    "poem.txt": "\"Stay,\" she said.\n'No' <he left>\n\\o/",
}


def written_right(attempt: Any) -> float:
    file, target = attempt.state["folder"] / attempt.task.id, attempt.task.target
    if not file.is_file():
        return 0.0
    content = file.read_bytes().decode()
    if not attempt.task.id.endswith(".py"):
        return float(content.removesuffix("\n") == target)
    try:
        with warnings.catch_warnings(action="ignore"):  # Invalid escapes.
            return float(ast.dump(ast.parse(content)) == ast.dump(ast.parse(target)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return 0.0


suite = cn.Suite(
    "files",
    tools=[cn.WriteFileTool],
    tasks=[
        cn.Task(name, f"Call write_file to save exactly this text as {name}:\n```\n{text}\n```", target=text)
        for name, text in FILES.items()
    ],
    scorer=written_right,
)

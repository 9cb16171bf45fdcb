"""Execute notebooks in place, for committing: python tests/execute_notebook.py WORK_FOLDER NOTEBOOK...

A saved widget has no kernel behind it, so only its static view is kept. Progress bars and the paths in
warnings are dropped. Study files stay in the work folder, so that running this again asks the model nothing.
"""

import re
import sys

import nbformat
from nbclient import NotebookClient

WIDGET = "application/vnd.jupyter.widget-view+json"


def execute(notebook, folder):
    options = {"timeout": None, "store_widget_state": False, "record_timing": False}
    NotebookClient(notebook, resources={"metadata": {"path": str(folder)}}, **options).execute()
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _tidy(output)]
    return notebook


def _tidy(output):
    if output.get("name") == "stderr":
        output.text = "".join(re.findall(r"\w*Warning: .*\n", output.text))
        return bool(output.text)
    if re.match(r".*: +\d+%\|", output.get("data", {}).get("text/plain", "")):
        return False
    return not output.get("data", {}).pop(WIDGET, None) or "text/html" in output.data


if __name__ == "__main__":
    for path in sys.argv[2:]:
        nbformat.write(execute(nbformat.read(path, 4), sys.argv[1]), path)

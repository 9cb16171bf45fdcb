"""The library's messages name Python's arguments. In the workbench they name the control that does the same."""

from __future__ import annotations

_MODEL_FORM = "the model's ✎ under Launch"
# A test checks that the library still says each of these.
IN_THE_WORKBENCH = {
    "Give it as cn.Model(..., price=(input, output)), in dollars for a million tokens.": f"Type it with {_MODEL_FORM}.",
    "Run a few tasks first, as with suite.sample(3), or set max_cost.": "Run a few tasks first, or type a cost cap.",
    "Give it fewer repeats or conditions, or take suite.sample(n).": "Choose fewer tasks, repeats, levels or models.",
    "Give the model a max_tokens that its server has room for.": (
        f"With {_MODEL_FORM}, set a longest reply that its server has room for."
    ),
    "cannot take this max_tokens. Lower it, or leave it out.": (
        f"cannot give so long a reply. Lower that with {_MODEL_FORM}."
    ),
    "Raise it, or lower max_tokens.": f"Raise it, or lower the longest reply with {_MODEL_FORM}.",
    "Check its name and api_base.": "Check its name and its address.",
    "or give cn.Model(..., api_key=...).": "or add the model under Launch with the variable that holds its key.",
    "endpoint/NAME with api_base": "a name with your own server's address",
    ': cn.Model("endpoint/NAME", api_base="http://.../v1").': ". Give both with “+ add a model” under Launch.",
    'use formats=["json"]': "choose the json format",
    "Raise the study's timeout.": "If it is only slow, give cn.Study a longer timeout in the cell.",
    "or with replay=True if this change is meant.": "or press “The change is meant” under Launch.",
    "Give the study replay=False to keep the stored ones, or replay=True to ask": (
        "Under Launch, press “Keep the stored trials”, or “The change is meant” to ask"
    ),
    "these all read alike. Leave it out.": "these all read alike. Tick another level, or switch it off.",
    "these run in a chain. Leave it out.": "these run in a chain. Switch it off.",
    ', as with study.replace(levels="comprehensive").': " under “Level”.",
    "draws=": "“Trials of each task” at ",
    "early_stop compares": "“stop when decided” compares",
    "early_stop needs": "“stop when decided” needs",
    "for early_stop to save": "for “stop when decided” to save",
    "max_cost cannot be kept, since": "The cost cap cannot be kept, since",
    "so max_cost cannot be kept": "so the cost cap cannot be kept",
    "it reached max_cost": "it reached the cost cap",
}


def naming_controls(message: object) -> str:
    text = str(message)
    for in_python, in_the_workbench in IN_THE_WORKBENCH.items():
        text = text.replace(in_python, in_the_workbench)
    return text

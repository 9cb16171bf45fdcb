"""The one table of what the core may ask for by name. An entry is imported only when a user's input calls for it."""

from __future__ import annotations

import pkgutil
from typing import Any

_TABLE = {
    "local model": "corral_nb.integrations.local.backend:LocalBackend",
    "bfcl suite": "corral_nb.integrations.bfcl.suite:load_bfcl",
    "corral suite": "corral_nb.integrations.corral.suite:RemoteSuite",
    "corral reports": "corral_nb.integrations.corral.reports:read_reports",
    "framework tool": "corral_nb.integrations.frameworks.tools:reader_for",
    "framework result": "corral_nb.integrations.frameworks.results:object_text",
    "smolagents inputs": "corral_nb.integrations.frameworks.tools:smolagents_parameters",
    "mcp result": "corral_nb.integrations.mcp.results:object_text",
    "heat map": "corral_nb.widgets.heat_map:heat_map",
    "own agent": "corral_nb.integrations.own_agent.agent:OwnAgent",
    "dask cluster": "corral_nb.integrations.dask:Cluster",
}
# An object from one of these packages is what calls for the entries that read tools and results.
_FRAMEWORKS = {
    "agents",
    "fastmcp",
    "langchain_core",
    "langgraph",
    "mcp",
    "mcp_types",
    "pydantic_ai",
    "smolagents",
    "PIL",
}


def look_up(name: str) -> Any:
    return pkgutil.resolve_name(_TABLE[name])


def framework_classes(kind: Any) -> list[tuple[str, str]]:
    """The package and name of each framework's class that `kind` is or inherits from. Nothing is imported to ask."""
    bases = [(base.__module__.partition(".")[0], base.__name__) for base in getattr(kind, "__mro__", ())]
    return [(package, name) for package, name in bases if package in _FRAMEWORKS]

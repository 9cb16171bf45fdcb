"""The one table of what the core may ask for by name. An entry is imported only when a user's input calls for it."""

from __future__ import annotations

import pkgutil
from typing import Any

_TABLE = {
    "local model": "corral_nb.integrations.local.backend:LocalBackend",
    "bfcl suite": "corral_nb.integrations.bfcl.suite:load_bfcl",
    "corral suite": "corral_nb.integrations.corral.suite:RemoteSuite",
    "corral reports": "corral_nb.integrations.corral.reports:read_reports",
    "own agent": "corral_nb.integrations.own_agent.agent:OwnAgent",
    "dask cluster": "corral_nb.integrations.dask:Cluster",
}


def look_up(name: str) -> Any:
    return pkgutil.resolve_name(_TABLE[name])

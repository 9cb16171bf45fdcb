"""Read whatever names MCP servers: a command, a URL, a server object, or a client's config."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corral_nb.files import read_text
from corral_nb.integrations.mcp.address import Address

_CLIENT_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo")
_URL_KEYS = ("httpUrl", "url", "serverUrl")
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}")


def addresses(server: Any) -> list[Address]:
    """Whatever `cn.mcp_tools` takes. Only a config gives more than one."""
    if isinstance(server, Address):
        return [server]
    if isinstance(server, list | tuple) and server:
        return [_address("", {"command": server[0], "args": list(server[1:])})]
    if isinstance(server, str) and re.match(r"(?i)https?://", server):
        return [Address(url=server)]
    if isinstance(server, str | os.PathLike):
        if not os.path.isfile(path := Path(server).expanduser()):
            about = f"No file {path}" if re.fullmatch(r"\S+\.jsonc?", str(path)) else "This is no URL and no file"
            raise FileNotFoundError(f'{about}. Give a config file, a URL, or a command as a list: ["uvx", "a-server"].')
        return _from_config(_read_config(path), path.absolute())
    if isinstance(server, Mapping):
        return _from_config(server, None)
    kinds = {base.__name__ for base in type(server).__mro__}
    if "StdioServerParameters" in kinds:
        return [_address("", vars(server))]
    if kinds & {"Server", "MCPServer", "FastMCP"}:
        return [Address(instance=server)]
    raise TypeError(
        f"This {type(server).__name__} is no MCP server. Give a command as a list, a URL, a config or a server object."
    )


def is_config(path: Path) -> bool:
    try:
        return _servers_in(_read_config(path)) is not None
    except (OSError, ValueError):
        return False


def _read_config(path: Path) -> dict[str, Any]:
    """Its errors quote no value, since any may be a secret."""
    import json5

    text = read_text(path)
    try:
        try:
            config = json.loads(text)  # A thousand times quicker, and some clients' files hold megabytes.
        except json.JSONDecodeError:
            config = json5.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.match(r"<string>:(\d+)", str(error))
        raise ValueError(
            f"{path}, line {line[1] if line else 1}: this is no valid JSON. Give a config file with mcpServers, "
            "or a command as a list."
        ) from None
    if not isinstance(config, dict):
        raise ValueError(f"{path} is no MCP config. For a saved list of tools, use cn.read_tools.")
    return config


def _servers_in(config: Mapping[str, Any]) -> Any:
    """The entries by name, or None. A lone entry has no name."""
    for key in ("mcpServers", "servers"):
        if key in config:
            return config[key]
    if isinstance(config.get("mcp"), Mapping):  # VS Code's settings.json.
        return _servers_in(config["mcp"])
    return {"": config} if config.keys() & {"command", *_URL_KEYS} else None


def _from_config(config: Mapping[str, Any], path: Path | None) -> list[Address]:
    servers = _servers_in(config)
    if not isinstance(servers, Mapping) or not all(isinstance(entry, Mapping) for entry in servers.values()):
        raise ValueError('An MCP config is {"mcpServers": {name: {"command": ..., "args": [...]}}}, or has a url.')
    enabled = {name: entry for name, entry in servers.items() if _is_enabled(name, entry, config.get("mcp"))}
    if not enabled:
        raise ValueError("The MCP config has no server that is enabled. Add one.")
    variables = {**os.environ, "userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}
    project = path and _project_of(path)
    if path:
        workspace = project or path.parent
        variables |= {"workspaceFolder": str(workspace), "workspaceFolderBasename": workspace.name}
    is_geminis = path is not None and path.parent.name == ".gemini"
    return [_address(name, _filled(entry, variables, is_geminis), project) for name, entry in enabled.items()]


def _is_enabled(name: str, entry: Mapping[str, Any], general: Any) -> bool:
    """`general` is Gemini CLI's `mcp` object, which lists servers by name."""
    if entry.get("disabled") or entry.get("enabled") is False:
        return False
    if not isinstance(general, Mapping):
        return True
    return name in (general.get("allowed") or [name]) and name not in (general.get("excluded") or [])


def _project_of(path: Path) -> Path | None:
    """The folder in which the config's client starts its servers. A user's own config, in their home, has none."""
    folder = Path(os.path.normpath(path.parent))
    if folder.name in _CLIENT_FOLDERS and folder.parent != Path.home():
        return folder.parent
    return folder if path.name == ".mcp.json" else None


def _filled(value: Any, variables: Mapping[str, str], takes_bare_names: bool) -> Any:
    """With each `${NAME}` filled in, and for Gemini CLI each `$NAME` that is set."""

    def fill(match: re.Match[str]) -> str:
        if (found := variables.get(match["name"], match["default"])) is None:
            raise ValueError(f"The MCP config uses {match[0]}, which is not set. Set it, or write the value in.")
        return found

    if isinstance(value, Mapping):
        return {key: _filled(item, variables, takes_bare_names) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables, takes_bare_names) for item in value]
    if not isinstance(value, str):
        return value
    if takes_bare_names:
        value = re.sub(r"\$(\w+)", lambda match: f"${{{match[1]}}}" if match[1] in variables else match[0], value)
    return _VARIABLE.sub(fill, value)


def _address(name: str, entry: Mapping[str, Any], project: Path | None = None) -> Address:
    def texts(key: str) -> dict[str, str]:
        if not isinstance(given := entry.get(key) or {}, Mapping):
            raise ValueError(f"The {key} of the MCP server {name} must be an object of names and values.")
        return {field: str(value) for field, value in given.items() if value is not None}

    def tool_names(key: str) -> list[str]:
        if not isinstance(given := entry.get(key) or [], list):
            raise ValueError(f"The {key} of the MCP server {name} must be a list of tools' names.")
        return [str(tool) for tool in given]

    def in_project(path: Any) -> Path:
        return Path(project or "", os.path.expanduser(path))

    only = None if entry.get("includeTools") is None else tool_names("includeTools")
    switched_off = [*tool_names("excludeTools"), *tool_names("disabledTools")]
    if url := next((entry[key] for key in _URL_KEYS if entry.get(key)), None):
        if entry.get("type") == "sse":  # There the SDK shows a server's failure as a call that hangs.
            raise ValueError(f"The MCP server {name} uses the old SSE transport. Give its streamable HTTP URL.")
        return Address(name, url=str(url), headers=texts("headers"), only=only, switched_off=switched_off)
    if not entry.get("command") or not isinstance(arguments := entry.get("args") or [], list):
        raise ValueError(f"The MCP server {name} needs a url, or a command and its args as a list.")
    command = (os.path.expanduser(str(entry["command"])), *map(str, arguments))
    from_file = _read_env_file(in_project(entry["envFile"])) if entry.get("envFile") else {}
    folder = in_project(entry["cwd"]) if entry.get("cwd") else project
    env = {**from_file, **texts("env")}
    return Address(name, command, env, str(folder) if folder else None, only=only, switched_off=switched_off)


def _read_env_file(path: Path) -> dict[str, str]:
    import dotenv

    if not path.is_file():
        raise FileNotFoundError(f"The MCP config's envFile is {path}, which does not exist. Make it, or mend the path.")
    values = dotenv.dotenv_values(stream=io.StringIO(read_text(path), newline=None), interpolate=False)
    return {name: value for name, value in values.items() if value is not None}

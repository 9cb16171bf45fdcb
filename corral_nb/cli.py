"""The corral-nb command."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import os
import shutil
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import corral_nb as cn
from corral_nb.files import bundled
from corral_nb.models.model import DEFAULT_TEMPERATURE
from corral_nb.tools.outage import Outage
from corral_nb.tools.tool import as_tools, require_unique


def _lab(options: argparse.Namespace) -> int:
    for folder in ("notebooks", "tasks"):
        Path(folder).mkdir(exist_ok=True)
        for source in bundled(folder).iterdir():
            if source.suffix in (".ipynb", ".py", ".db") and not os.path.lexists(target := Path(folder, source.name)):
                shutil.copyfile(source, target)
    start = "--LabApp.default_url=/lab/tree/notebooks/01_quickstart.ipynb"
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []  # As in most containers.
    from jupyterlab.labapp import main as jupyterlab

    jupyterlab([start, *as_root, *options.for_jupyter])
    return 0


def _study_arguments(options: argparse.Namespace) -> dict[str, Any]:
    suite, settings = cn.load_suite(options.suite), {"api_base": options.api_base, "temperature": options.temperature}
    passed_on = ("levels", "formats", "repeats", "path", "concurrency", "max_cost", "seed", "replay")
    return {
        "suite": suite if options.tasks is None else suite.sample(options.tasks, seed=options.seed),
        "models": [cn.Model(name, **settings) for names in options.model for name in _names(names)],
        **{name: getattr(options, name) for name in passed_on},
    }


def _run(options: argparse.Namespace) -> int:
    results = cn.Study(**_study_arguments(options), early_stop=options.early_stop).run()
    print(results)
    return 0 if results.trials["score"].notna().any() else 1


def _check(options: argparse.Namespace) -> int:
    from corral_nb.checking.check import check

    with contextlib.redirect_stdout(sys.stderr):  # What the suite's code prints is no part of the summary.
        arguments = _study_arguments(options)
        summary, status = check(**arguments, against=options.against, rename=options.rename, margin=options.margin)
    print(summary)
    return status


def _show(options: argparse.Namespace) -> int:
    results = cn.load_results(options.paths, plan=options.plan)
    print(results)
    if options.plot:
        import matplotlib

        matplotlib.use("agg")
        cn.plot.curve(results).figure.savefig(options.plot, dpi=150)
    if options.report:
        results.report(options.report)
    return 0


def _tools_in(source: str) -> Any:
    """A bundled suite, or the tools of a file or of a config's servers."""
    from corral_nb.integrations.mcp.tools import tools_of

    is_suite = not Path(source).exists() and not Path(source).suffix
    return cn.load_suite(source) if is_suite else tools_of(source)


def _tools(options: argparse.Namespace) -> int:
    from corral_nb.checking.snapshot import instructions_of, snapshot_text

    with contextlib.redirect_stdout(sys.stderr):
        tools = as_tools(cn.load_suite(options.source) if options.run else _tools_in(options.source))
    require_unique("tool name", [tool.name for tool in tools])
    if options.level:  # A tool with no function is exported as a schema.
        declared = [dataclasses.replace(tool, function=None, arguments_model=None) for tool in tools]
        schemas = cn.export(declared, options.level)
    else:
        schemas = [tool.schema("full") for tool in tools]
    print(snapshot_text(schemas, instructions_of(tools)))
    return 0


def _lint(options: argparse.Namespace) -> int:
    read, count = {path: _tools_in(path) for path in options.paths}, 0
    for path, tools in read.items():
        others = [tool for other in read if other != path for tool in as_tools(read[other])]  # It may mention them.
        for finding in cn.lint(tools, ignore=options.ignore, beside=others):
            print(f"{path}:{finding.line}: {finding.tool}: {finding.message} [{finding.code}]")
            count += 1
    print("1 finding." if count == 1 else f"{count or 'No'} findings.")
    return 1 if count else 0


def _serve(options: argparse.Namespace) -> int:
    from corral_nb.integrations.corral.server import serve

    serve(cn.load_suite(options.suite), options.host, options.port)
    return 0


def _names(text: str) -> list[str]:
    """Split at commas, but not inside a model's own options, as in name@a=1,b=2."""
    return [text] if "=" in text else [name.strip() for name in text.split(",") if name.strip()]


def _add_study_options(command: argparse.ArgumentParser, *, needs_model: bool, levels: str, formats: str) -> None:
    add = command.add_argument
    add("suite", help="a bundled suite, bfcl/CATEGORY, a .py file or a Corral server's URL")
    models = "local, endpoint/NAME or a litellm name; repeatable"
    add("--model", action="append", default=[], required=needs_model, help=models)
    add("--levels", type=_names, help=f"separated by commas (default: {levels})")
    add("--formats", type=_names, help=f"of native, json, react, xml (default: {formats})")
    add("--repeats", type=int, help="(default: 3, or 1 at temperature 0)")
    add("--tasks", type=int, help="a seeded sample of this many tasks (default: all)")
    add("--out", dest="path", default="study.db", help="the study file (default: study.db)")
    add("--api-base", help="the model server's address")
    add(
        "--temperature",
        type=lambda text: None if text == "none" else float(text),
        default=DEFAULT_TEMPERATURE,
        help="a number, or none to leave it out (default: 0.7, for models that take one)",
    )
    add("--concurrency", type=int, help="trials at once for each model")
    add("--max-cost", type=float, help="dollars after which the run stops")
    add("--seed", type=int, default=0)
    replay = "pay for whatever a tool's varying results change, or keep stored trials unchecked (default: stop)"
    add("--replay", action=argparse.BooleanOptionalAction, help=replay)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="corral-nb", description=cn.__doc__)
    parser.add_argument("--version", action="version", version=f"corral-nb {cn.__version__}")
    commands = parser.add_subparsers(required=True, dest="command")

    def command(name: str, handle: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=summary, description=summary)
        made.set_defaults(handle=handle)
        return made

    command("lab", _lab, "copy the notebooks and suites here and start JupyterLab with any other options")

    run = command("run", _run, "run a study, or finish one")
    _add_study_options(run, needs_model=True, levels="all nine", formats="json")
    run.add_argument("--early-stop", type=float, help="stop each level once decided; a difference too small to matter")

    check = command("check", _check, "test an edit to the tools' documentation; exits with 1 if it is worse")
    _add_study_options(check, needs_model=False, levels="full", formats="native if every model takes it, else json")
    against = "the tools as they were: a snapshot or other JSON, a server's config or a .py file (not run); repeatable"
    check.add_argument("--against", action="append", required=True, help=against)
    rename = "link a renamed tool, or with TOOL.OLD=NEW an argument; repeatable"
    check.add_argument("--rename", action="append", default=[], metavar="OLD=NEW", help=rename)
    check.add_argument("--margin", type=float, help="exit with 3 unless a loss of this size is ruled out")

    show = command("show", _show, "print a study's verdict and summary")
    show.add_argument("paths", nargs="+", help="study files or exports, which are pooled, or Corral's reports")
    show.add_argument("--plan", type=int, help="which of the file's plans (default: the latest that scored a trial)")
    show.add_argument("--plot", help="save the curve to this file")
    show.add_argument("--report", help="save a report to this HTML file")

    tools = command("tools", _tools, "print a snapshot: MCP's tools/list JSON, with the servers' instructions")
    tools.add_argument("source", help="a .py file (not run), a JSON file, a server's config or a bundled suite")
    tools.add_argument("--level", help="only this level's prose, with no tags (default: all of it, with its tags)")
    tools.add_argument("--run", action="store_true", help="run the .py file as a suite, so that its imports are known")

    lint = command("lint", _lint, "check tools' documentation; exits with 1 if anything is found")
    lint.add_argument("paths", nargs="+", help=".py files (not run), JSON files, servers' configs or bundled suites")
    lint.add_argument("--ignore", action="extend", type=_names, default=[], metavar="CODE", help="repeatable")

    serve = command("serve", _serve, "serve a suite over Corral's protocol")
    serve.add_argument("suite", help="a bundled suite or a .py file")
    host = "anyone who can reach it can call the tools (default: loopback)"
    serve.add_argument("--host", default="127.0.0.1", help=host)
    serve.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: 8000)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, others = parser.parse_known_args(arguments)
    if others and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options.for_jupyter = others
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
            return options.handle(options)
    except (ValueError, TypeError, OSError, RuntimeError, ImportError, SyntaxError, Outage) as error:
        print(f"corral-nb: {error}", file=sys.stderr)
        return 2
    except Exception:  # Such as a NameError in a suite's file. Python's own status, 1, would read as a finding.
        traceback.print_exc()
        return 2
    except KeyboardInterrupt:
        kept = "Stopped. Finished trials are kept: run it again to go on."
        print(kept if options.command in ("run", "check") else "Stopped.", file=sys.stderr)
        return 130

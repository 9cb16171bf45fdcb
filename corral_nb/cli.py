"""The corral-nb command."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import corral_nb as cn
from corral_nb.agent.models.model import DEFAULT_TEMPERATURE
from corral_nb.files import bundled


def _lab(options: argparse.Namespace) -> int:
    for folder in ("notebooks", "tasks"):
        Path(folder).mkdir(exist_ok=True)
        for source in bundled(folder).iterdir():
            if source.suffix in (".ipynb", ".py") and not os.path.lexists(target := Path(folder, source.name)):
                shutil.copyfile(source, target)
    start = "--LabApp.default_url=/lab/tree/notebooks/01_quickstart.ipynb"
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []  # As in most containers.
    from jupyterlab.labapp import main as jupyterlab

    jupyterlab([start, *as_root, *options.for_jupyter])
    return 0


def _run(options: argparse.Namespace) -> int:
    suite = cn.load_suite(options.suite)
    settings = {"api_base": options.api_base, "temperature": options.temperature}
    study = cn.Study(
        suite if options.tasks is None else suite.sample(options.tasks, seed=options.seed),
        [cn.Model(name, **settings) for names in options.model for name in _names(names)],
        levels=options.levels,
        formats=options.formats,
        repeats=options.repeats,
        path=options.out,
        concurrency=options.concurrency,
        max_cost=options.max_cost,
        seed=options.seed,
        early_stop=options.early_stop,
    )
    results = study.run()
    print(results)
    return 0 if results.trials["score"].notna().any() else 1


def _show(options: argparse.Namespace) -> int:
    results = cn.load_results(options.path, plan=options.plan)
    print(results)
    if options.plot:
        import matplotlib

        matplotlib.use("agg")
        cn.plot.curve(results).figure.savefig(options.plot, dpi=150)
    return 0


def _lint(options: argparse.Namespace) -> int:
    path = Path(options.path)
    is_suite = not path.exists() and not path.suffix
    findings = cn.lint(cn.load_suite(options.path) if is_suite else cn.read_tools(path))
    for finding in findings:
        print(f"{options.path}:{finding.line}: {finding.tool}: {finding.message} [{finding.code}]")
    print("1 finding." if len(findings) == 1 else f"{len(findings) or 'No'} findings.")
    return 1 if findings else 0


def _serve(options: argparse.Namespace) -> int:
    from corral_nb.compat.server import serve

    serve(cn.load_suite(options.suite), options.host, options.port)
    return 0


def _names(text: str) -> list[str]:
    """Split at commas, but not inside a model's own options, as in name@a=1,b=2."""
    return [text] if "=" in text else [name.strip() for name in text.split(",") if name.strip()]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="corral-nb", description=cn.__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    suite_help = "a bundled suite, bfcl/CATEGORY, a .py file or a Corral server's URL"

    lab = commands.add_parser(
        "lab", help="copy the notebooks and suites here and start JupyterLab with any other options"
    )
    lab.set_defaults(handle=_lab)

    run = commands.add_parser("run", help="run a study, or finish one")
    run.add_argument("suite", help=suite_help)
    run.add_argument(
        "--model", action="append", required=True, help="local, endpoint/NAME or a litellm name; repeatable"
    )
    run.add_argument("--levels", type=_names, help="separated by commas (default: all nine)")
    run.add_argument("--formats", type=_names, default=["json"], help="of native, json, react, xml (default: json)")
    run.add_argument("--repeats", type=int, default=3, help="(default: 3)")
    run.add_argument("--tasks", type=int, help="a seeded sample of this many tasks (default: all)")
    run.add_argument("--out", default="study.db", help="the study file (default: study.db)")
    run.add_argument("--api-base", help="the model server's address")
    run.add_argument(
        "--temperature",
        type=lambda text: None if text == "none" else float(text),
        default=DEFAULT_TEMPERATURE,
        help="a number, or none to leave it out (default: 0.7, for models that take one)",
    )
    run.add_argument("--concurrency", type=int, help="trials at once for each model")
    run.add_argument("--max-cost", type=float, help="dollars after which the run stops")
    run.add_argument("--seed", type=int, default=0)
    run.add_argument(
        "--early-stop", type=float, help="stop each level once decided; the difference too small to matter"
    )
    run.set_defaults(handle=_run)

    show = commands.add_parser("show", help="print a study's verdict and summary")
    show.add_argument("path", help="a study file, or a folder of Corral's reports")
    show.add_argument("--plan", type=int, help="which of the file's plans (default: the latest that scored a trial)")
    show.add_argument("--plot", help="save the curve to this file")
    show.set_defaults(handle=_show)

    lint = commands.add_parser("lint", help="check tools' documentation; exits with 1 if anything is found")
    lint.add_argument("path", help="a .py file (not run), a JSON file of tools, or a bundled suite")
    lint.set_defaults(handle=_lint)

    serve = commands.add_parser("serve", help="serve a suite over Corral's protocol")
    serve.add_argument("suite", help="a bundled suite or a .py file")
    serve.add_argument(
        "--host", default="127.0.0.1", help="anyone who can reach it can call the tools (default: loopback)"
    )
    serve.add_argument("--port", type=int, default=8000, help="0 picks a free one (default: 8000)")
    serve.set_defaults(handle=_serve)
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
    except (ValueError, TypeError, OSError, RuntimeError, ImportError, SyntaxError) as error:
        print(f"corral-nb: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        kept = "Stopped. Finished trials are kept: run it again to go on."
        print(kept if options.command == "run" else "Stopped.", file=sys.stderr)
        return 130

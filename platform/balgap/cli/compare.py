"""The commands `sweep`, `leaderboard`, `report`, `rerun`, `diff` and `ui`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from balgap import api
from balgap.cli.display import print_json, print_lines, print_run, print_table
from balgap.cli.flags import JsonFlag, RunFlags, add_run_flags
from balgap.reporting.legend import GAP_LEGEND, SCORE_LEGEND
from balgap.workflows.progress_display import format_duration
from balgap.workflows.result_types import SweepResult
from balgap_registry.errors import BalgapError

if TYPE_CHECKING:
    from balgap.workflows.compare_runs import Comparison

_SWEEP_COLUMN_NAMES = {
    "seed": "random seed",
    "map50": "map50 (%)",
    "map": "map (%)",
    "h_fg": "h_fg (0-2)",
    "h_bg": "h_bg (0-2)",
}

app = typer.Typer()

TaskFilterFlag = Annotated[list[str] | None, typer.Option(help="Only the task with this name, directory or id.")]
RunArgument = Annotated[str, typer.Argument(help="An id from the leaderboard, a run's --out directory or NAME@ALIAS.")]
MetricFlag = Annotated[str | None, typer.Option(help="Rank by map50, map or voc_map50. Default: score.rank_by.")]
BaselineFlag = Annotated[
    str | None, typer.Option(help="A stack's id or name, or choices such as 'fg=none bg=none'. Default: the simplest.")
]


@app.command()
@partial(add_run_flags, repeatable_methods=True)
def sweep(
    flags: RunFlags,
    file: Annotated[Path | None, typer.Argument(help="A sweep file, or the name of a built-in sweep.")] = None,
    task: Annotated[
        list[Path] | None,
        typer.Option(help="A task's directory or file, or a public task's name. Repeatable.", rich_help_panel="Task"),
    ] = None,
    vary: Annotated[
        list[str] | None, typer.Option(help="KEY=V1,V2: an option's values, such as train.steps=300,900. Repeatable.")
    ] = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, help="The number of random seeds for each stack, counted from --seed.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs and the stages they share.")] = False,
    ray: Annotated[str | None, typer.Option(help="A Ray cluster's address, or `local`.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run every combination of comma-separated choices. Runs that MLflow already has are not repeated."""
    from balgap.config.sweeps import parse_variation

    variations: dict[str, list[object]] = {}
    for key, values in map(parse_variation, vary or ()):
        variations.setdefault(key, []).extend(values)
    result = api.sweep(file, task=task or (), vary=variations, repeats=repeats, dry_run=dry_run, ray=ray, **flags)
    if as_json:
        print_json(result)
    elif dry_run:
        _print_sweep_runs(result, [])
        rows = [
            (stage["name"], stage["key"][:8], stage["runs"], "cached" if stage["cached"] else "")
            for stage in result["stages"]
        ]
        print_table(["\nstage", "\nkey", "\nruns", ""], rows)
    else:
        _print_sweep_runs(result, ["map50", "map", "h_fg", "h_bg", "error"])
        _print_sweep_comparison(result)
        print(f"The sweep took {format_duration(result['seconds'])}. `balgap report` shows each stack's detections.")
    if any(run["status"] == "failed" for run in result["runs"]):
        raise typer.Exit(1)


@app.command()
def leaderboard(
    task: TaskFilterFlag = None,
    across_tasks: Annotated[
        bool, typer.Option("--across-tasks", help="One table of stacks by tasks. --task is then repeatable.")
    ] = False,
    baseline: BaselineFlag = None,
    metric: MetricFlag = None,
    format: Annotated[
        Literal["table", "csv", "markdown"] | None, typer.Option(help="Default: by the suffix of --out.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write it to this .csv or .md file.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank the stacks of each task, or across tasks, with their paired difference from a baseline."""
    from balgap.workflows.compare_runs import compare_stacks

    if not across_tasks and len(set(task or ())) > 1:
        raise BalgapError(f"--task takes one value, and received {', '.join(task or ())}. Add --across-tasks.")
    comparison = compare_stacks(task or (), baseline, metric=metric, across_tasks=across_tasks)
    if out:
        comparison.write_file(out, "markdown" if format == "table" else format)
    if as_json:
        print_json(comparison.records)
    elif out:
        print(f"Wrote {out}.")
    elif format in ("csv", "markdown"):
        print(comparison.format_text(format), end="")
    elif comparison.tables:
        _print_comparison(comparison)
    else:
        print("There are no scored runs yet." if across_tasks else "There are no finished runs yet.")


@app.command()
def report(
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    task: TaskFilterFlag = None,
    baseline: BaselineFlag = None,
    metric: MetricFlag = None,
) -> None:
    """Write one self-contained page that compares the stacks across tasks, and on each task."""
    api.report(out=out, task=task or (), baseline=baseline, metric=metric)
    print(f"Wrote {out}.")


@app.command()
@add_run_flags
def rerun(
    flags: RunFlags,
    run: RunArgument,
    out: Annotated[Path | None, typer.Option(help="Also write the result, the model and visualizations here.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Repeat a run from what it recorded, with any flag changed. Name the inputs and software that differ now."""
    result = api.rerun(run, out=out, **flags)
    if as_json:
        print_json(result)
        return
    print_run(result, out)
    if result["differences"]:
        print_lines([f"\nDifferences from run {result['rerun_of']}:", *result["differences"]])


@app.command()
def diff(first: RunArgument, second: RunArgument, as_json: JsonFlag = False) -> None:
    """Show what differs between two runs: settings, inputs, software, and the AP of each class."""
    result = api.diff(first, second)
    if as_json:
        print_json(result)
        return
    run_ids = [run_id[:8] for run_id in result["runs"]]
    if result["settings"]:
        print_table(["setting", *run_ids], [[key, *values] for key, values in result["settings"].items()])
    else:
        print("The settings are equal.")
    print_lines(result["differences"])
    if not result["same_test_set"]:
        print("The runs have different test sets, so their scores are not comparable.")

    rows = [[key, *_format_value_pair(values)] for key, values in result["scores"].items()]
    print()
    print_table(["metric", *run_ids, "difference"], rows)
    for metric in ("map50", "map"):
        per_class = {name: scores[metric] for name, scores in result["per_class"].items() if metric in scores}
        if per_class:
            print()
            rows = [[name, *_format_value_pair(values)] for name, values in per_class.items()]
            print_table([f"{metric} (%) by class", *run_ids, "difference"], rows)
    print_lines(["", SCORE_LEGEND, GAP_LEGEND])


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="Default: a free port.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Open MLflow's UI on this machine, with the best runs first."""
    import webbrowser

    from balgap.tracking.store import TrackingStore
    from balgap.tracking.ui import serve_ui

    with serve_ui(TrackingStore.open(), port) as (url, wait_until_exit):
        print(f"MLflow is at {url}", flush=True)
        if browser:
            webbrowser.open(url)
        wait_until_exit()


def _print_sweep_runs(result: SweepResult, extra_keys: list[str]) -> None:
    """Print a row for each run, with a column for the task only if there are several."""
    task_names = {run["task"] for run in result["runs"]}
    task_keys = ["task"] if len(task_names) > 1 else []
    keys = [*task_keys, "stack", "seed", "status", *extra_keys]
    rows = [[run.get(key) for key in keys] for run in result["runs"]]
    print_table([_SWEEP_COLUMN_NAMES.get(key, key) for key in keys], rows)


def _print_sweep_comparison(result: SweepResult) -> None:
    """Print the sweep's own runs as the table across tasks or, for one task, as its leaderboard."""
    from balgap.workflows.compare_runs import compare_stacks

    runs = [run for run in result["runs"] if "run_id" in run]
    across_tasks = len({run["task"] for run in runs}) > 1
    comparison = compare_stacks(across_tasks=across_tasks, run_ids={run["run_id"] for run in runs})
    if comparison.tables:
        _print_comparison(comparison)


def _print_comparison(comparison: Comparison) -> None:
    for title, header, rows in comparison.tables:
        print(f"\n{title}")
        print_table(header, rows)
    print_lines(["", *comparison.legend])


def _format_value_pair(values: list[float | None]) -> list[str]:
    """Return two runs' values and, if both exist, the second minus the first."""
    first, second = values
    difference = "" if first is None or second is None else f"{second - first:+.2f}"
    return [*("" if value is None else f"{value:.2f}" for value in values), difference]

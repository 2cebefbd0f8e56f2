"""The commands `plugins list`, `plugins show`, `plugins new` and `plugins check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, TypedDict

import typer

from balgap.cli.display import print_json, print_records, print_table
from balgap.cli.flags import JsonFlag, PluginFilesFlag, parse_assignments
from balgap_registry.plugin_registry import Plugin, PluginRegistry
from balgap_registry.plugin_spec import KINDS

app = typer.Typer(help="The installed plugins.", no_args_is_help=True)

PluginNameArgument = Annotated[str, typer.Argument(help="NAME or KIND.NAME.")]


class _OptionDescription(TypedDict):
    default: object
    presets: dict[str, object]
    help: str


@app.command("list")
def list_plugins(plugin_files: PluginFilesFlag = None, as_json: JsonFlag = False) -> None:
    """List every plugin, and each that failed to load with its error."""
    plugin_registry = PluginRegistry.discover(plugin_files)
    summaries = [_summarize_plugin(plugin) for kind in KINDS for plugin in plugin_registry.list_by_kind(kind)]
    if as_json:
        print_json({"plugins": summaries, "broken": [asdict(failure) for failure in plugin_registry.broken]})
        return
    print_records(["kind", "name", "package", "version", "summary"], summaries)
    for failure in plugin_registry.broken:
        print(f"Broken: {failure.name} of {failure.package}: {failure.reason}")


@app.command("show")
def show_plugin(name: PluginNameArgument, plugin_files: PluginFilesFlag = None, as_json: JsonFlag = False) -> None:
    """Show a plugin's options, with their defaults and their values in each preset."""
    plugins = PluginRegistry.discover(plugin_files).find_by_name(name)
    if as_json:
        descriptions = [
            {**_summarize_plugin(plugin), "needs": sorted(plugin.spec.needs), "options": _describe_options(plugin)}
            for plugin in plugins
        ]
        print_json(descriptions)
        return
    for plugin in plugins:
        _print_plugin(plugin)


@app.command("new")
def create_plugin(
    name: Annotated[str, typer.Argument(help="The plugin's name, such as my-blur.")],
    kind: Annotated[str, typer.Option(help=f"One of {', '.join(KINDS)}.")],
) -> None:
    """Write ./balgap-NAME/: an installable package with a small plugin, typed options and a test."""
    from balgap.scaffold import write_package

    directory, example_command = write_package(name, kind, Path(), PluginRegistry.discover())
    next_commands = [f"pip install -e ./{directory}", f"balgap plugins check {name}", example_command]
    print(f"Wrote {directory}. Next:", *next_commands, sep="\n  ")


@app.command("check")
def check_plugin(
    name: PluginNameArgument,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", help="OPTION=VALUE, which overrides the plugin's smoke preset.")
    ] = None,
    plugin_files: PluginFilesFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the conformance checks of a plugin's kind. Exits with status 1 if one fails."""
    from balgap.testing import run_checks
    from balgap.workflows.session_factory import open_session

    options = {key.rpartition(".")[2]: value for key, value in parse_assignments(assignments).items()}
    with open_session(plugin_files=plugin_files) as session:
        session.listener.on_start(f"check {name}")
        findings = list(run_checks(session.plugin_registry, name, options))
    if as_json:
        print_json([asdict(finding) for finding in findings])
    else:
        for finding in findings:
            status = "FAILED" if finding.fault else "ok"
            print(f"{status:<6} {finding.plugin}: {finding.fault or finding.rule}")
    if any(finding.fault for finding in findings):
        raise typer.Exit(1)


def _print_plugin(plugin: Plugin) -> None:
    spec = plugin.spec
    print(f"{spec.kind}.{spec.name} ({plugin.package} {plugin.version}): {spec.summary}")
    if spec.needs:
        print(f"Needs: {', '.join(sorted(spec.needs))}")
    rows = []
    for key, option in _describe_options(plugin).items():
        preset_values = ", ".join(f"{preset}: {value}" for preset, value in option["presets"].items())
        rows.append((key, option["default"], preset_values, option["help"]))
    if rows:
        print_table(["option", "default", "presets", ""], rows)
    else:
        print("It has no options.")


def _summarize_plugin(plugin: Plugin) -> dict[str, str]:
    return {
        "kind": plugin.spec.kind,
        "name": plugin.spec.name,
        "package": plugin.package,
        "version": plugin.version,
        "summary": plugin.spec.summary,
    }


def _describe_options(plugin: Plugin) -> dict[str, _OptionDescription]:
    """Return the default, the preset values and the help text of each option, by its key for `--set`."""
    spec = plugin.spec
    return {
        f"{spec.kind}.{spec.name}.{name}": {
            "default": "required" if field.is_required() else field.get_default(call_default_factory=True),
            "presets": {preset: values[name] for preset, values in spec.presets.items() if name in values},
            "help": field.description or "",
        }
        for name, field in spec.options.model_fields.items()
    }

import json
import re
import shlex
import shutil
from dataclasses import fields
from typing import get_protocol_members, is_protocol

import pytest
from typer.main import get_command

import balgap as public_api
from balgap.cli import app
from balgap.config.settings import Settings
from balgap.datasets.synthetic import demo
from balgap_registry.hookspecs import HOOK_NAMES
from balgap_registry.plugin_registry import PluginRegistry
from balgap_registry.pretrained_weights import PINNED_WEIGHTS
from helpers import ROOT, write_file

DOCS_DIRECTORY = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
COMMANDS_WITH_PRESET = ("run", "sweep", "gap", "masks", "generate")


@pytest.fixture(scope="module")
def manual():
    return "\n".join(path.read_text() for path in DOCS_DIRECTORY.glob("*.md"))


@pytest.mark.slow
@pytest.mark.parametrize("page", ["own-objects", "deploying", "comparing", "plugins", "cli"])
def test_code_blocks_run_at_smoke_preset(balgap, task, isolated_tracking_store, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "get_demo_task_directory", lambda: task)
    for source, name in ((task, "my-task"), (task / "seeds", "seeds"), (task / "target", "images")):
        shutil.copytree(source, name)
    stdout = ""
    page_text = (DOCS_DIRECTORY / f"{page}.md").read_text()
    for language, code in re.findall(r"```(sh|python|toml)\n(.*?)```", page_text, re.DOTALL):
        file_name_match = re.match(r"# (\w+\.\w+)\n", code)
        if file_name_match:
            write_file(tmp_path / file_name_match[1], code)
        elif language == "python":
            exec(code, {})
        else:
            for _, command, *arguments in map(shlex.split, code.splitlines()):
                if command in COMMANDS_WITH_PRESET:
                    arguments += ["--preset", "smoke"]
                stdout += balgap(command, *arguments)
    assert stdout
    if page == "plugins":
        assert "poster" in [row["bg"] for row in balgap.json("leaderboard")]


def list_commands(group):
    """Return every full command name under a command group, such as "cache prune"."""
    names = []
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            names += [f"{name} {subcommand}" for subcommand in list_commands(command)]
        else:
            names.append(name)
    return names


def is_command_documented(command, text):
    """Whether `text` has an invocation of the command, or a table row with each of its words in a code span."""
    if re.search(rf"(^|`)balgap {command}( |`|$)", text, re.MULTILINE) or f"| `{command}`" in text:
        return True
    table_rows = [line for line in text.splitlines() if line.startswith("| `")]
    group, *subcommands = command.split()
    return any(
        f"`{group}`" in row.split("|")[1] and all(f"`{subcommand}`" in row for subcommand in subcommands)
        for row in table_rows
    )


def test_every_command_is_documented(manual):
    commands = list_commands(get_command(app))
    assert {"run", "cache prune", "models promote"} <= set(commands)
    assert [command for command in commands if not is_command_documented(command, manual)] == []


@pytest.mark.parametrize("command", ["train", "objects", "cache list", "models check"])
def test_english_word_is_not_a_documented_command(manual, command):
    assert not is_command_documented(command, manual)


def test_every_hook_plugin_and_pretrained_model_is_documented(manual):
    specs = [plugin.spec for plugin in PluginRegistry.discover().plugins if plugin.package == "balgap"]
    plugin_names = [spec.name for spec in specs]
    names = [*HOOK_NAMES.values(), *plugin_names, *(weights.repository for weights in PINNED_WEIGHTS.values())]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_every_setting_is_documented_with_its_default(manual):
    for section, options in Settings():
        for name, value in options.model_dump(mode="json").items():
            assert f"| `{section}.{name}` | `{json.dumps(value)}` |" in manual


def test_every_flag_in_the_manual_exists(manual):
    group = get_command(app)
    unknown_flags = []
    for command_name in list_commands(group):
        command = group
        for word in command_name.split():
            command = command.commands[word]
        known_flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
        for arguments in re.findall(rf"(?:^|`)balgap {command_name} ([^`\n]*)", manual, re.MULTILINE):
            flags = re.findall(r"(?<!\S)--[a-z][\w-]*", arguments)
            unknown_flags += [f"{command_name} {flag}" for flag in flags if flag not in known_flags]
    assert unknown_flags == []


def test_every_protocol_member_capability_and_spec_field_is_documented():
    text = (DOCS_DIRECTORY / "plugins.md").read_text() + (DOCS_DIRECTORY / "training.md").read_text()
    exported_objects = [getattr(public_api, name) for name in public_api.__all__]
    protocols = [item for item in exported_objects if is_protocol(item)]
    assert public_api.Postprocessor in protocols
    names = {protocol.__name__ for protocol in protocols}
    names |= {member for protocol in protocols for member in get_protocol_members(protocol)}
    names -= {"to", "train", "eval", "parameters"}  # Inherited from torch.nn.Module.
    names |= set(public_api.Capability) | {field.name for field in fields(public_api.PluginSpec)}
    assert sorted(name for name in names if not re.search(rf"`{name}[`(]", text)) == []


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading of a Markdown file."""
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_and_anchors_resolve(page):
    for link in re.findall(r"\]\((?!https://)([^)]+)", page.read_text()):
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link

"""The commands `cache info` and `cache prune`."""

from collections import Counter
from typing import Annotated

import typer

from balgap.cli.display import print_json, print_table
from balgap.cli.flags import JsonFlag
from balgap.datasets.input_store import InputStore
from balgap.engine.cache import GB, Cache

app = typer.Typer(help="The cache of stage outputs. Runs and their models are stored elsewhere.", no_args_is_help=True)


@app.command()
def info(as_json: JsonFlag = False) -> None:
    """Show the cache's directory, and its size by stage."""
    cache = Cache.from_environment()
    bytes_by_stage = Counter[str]()
    for record in cache.list_entries().values():
        bytes_by_stage[record.name] += record.bytes
    if input_bytes := sum(InputStore.from_environment().list_entries().values()):
        bytes_by_stage["extracted inputs"] = input_bytes
    total_bytes = bytes_by_stage.total()
    if as_json:
        print_json({"folder": cache.root, "bytes": total_bytes, "limit": cache.limit, "stages": bytes_by_stage})
        return
    print_table(["stage", "MB"], [(name, f"{size / 1e6:.0f}") for name, size in bytes_by_stage.most_common()])
    print(f"{cache.root} holds {total_bytes / GB:.2f} GB of at most {cache.limit / GB:g} GB.")


@app.command()
def prune(
    keep: Annotated[
        float, typer.Option(min=0, help="Gigabytes to keep. Features are evicted first, then the oldest entries.")
    ] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Free disk space, also that of extracted archives and video frames. What a running command uses is kept."""
    max_bytes = int(keep * GB)
    remaining_bytes = Cache.from_environment().shrink(max_bytes)
    remaining_bytes += InputStore.from_environment().shrink(max(0, max_bytes - remaining_bytes))
    if as_json:
        print_json({"bytes": remaining_bytes})
    else:
        print(f"The cache now holds {remaining_bytes / GB:.2f} GB.")

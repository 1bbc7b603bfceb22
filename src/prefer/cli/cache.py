"""``prefer cache``"""

from contextlib import closing

import click

from prefer.cli.console import print_json, print_line
from prefer.cli.options import flag_option, json_option
from prefer.models.cache import get_cache_path
from prefer.models.remote.consent import migrate_legacy_consent
from prefer.models.remote.server_store import get_server_store_path
from prefer.models.store import KeyValueStore


@click.command()
@flag_option("--clear", help="Delete responses and server capabilities, but not provider consent.")
@json_option
def command(clear: bool, as_json: bool) -> None:
    """Show or clear the cache of model responses.

    PREFER_CACHE_DIR moves it, and --no-cache bypasses it.

    \b
    Examples:
      prefer cache
      prefer cache --clear
    """
    path = get_cache_path()
    with closing(KeyValueStore(path)) as cache:
        megabytes = cache.count_bytes() / 1e6
        if clear:
            migrate_legacy_consent()
            cache.delete_files()
            KeyValueStore(get_server_store_path()).delete_files()
        entry_count = cache.count_entries()
    if as_json:
        print_json(path=str(path), entries=entry_count, bytes=cache.count_bytes())
    elif clear:
        print_line(f"Cleared {megabytes:,.1f} MB at {path}")
    else:
        print_line(f"Path: {path}\nEntries: {entry_count:,}\nSize: {megabytes:,.1f} MB")

from prefer.cli import COMMANDS, main
from prefer.core.results import Status
from scripts.write_commands import PAGE_PATH, render_page


def test_render_page_equals_committed_page():
    assert PAGE_PATH.read_text(encoding="utf-8") == render_page(), "run scripts/write_commands.py"


def test_render_page_lists_every_flag_and_status():
    page = render_page()
    for name in COMMANDS:
        parameters = main.get_command(None, name).params
        flags = [flag for parameter in parameters for flag in parameter.opts if flag.startswith("-")]
        assert [flag for flag in flags if flag not in page] == []
    assert [status for status in Status if f"`{status}`" not in page] == []
    assert page.count("--max-concurrency N") == 1

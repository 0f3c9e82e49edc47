"""docs/billing.md, run as it is written. In the output that it shows, "..." stands for any text."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.harness import Service
from tests.servers import require_program

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[1] / "docs/billing.md"


def test_the_commands_print_what_the_page_shows(tmp_path):
    require_program("curl")
    lines = "".join(re.findall(r"```console\n(.*?)```", PAGE.read_text(), re.S)).splitlines()
    script = "\n".join(line.removeprefix("$ ") for line in lines if line.startswith(("$ ", " ")))
    shown = "".join(line for line in lines if not line.startswith(("$ ", " ")))
    with Service(tmp_path) as service:
        script = script.replace("http://127.0.0.1:8041", service.url)
        done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, check=True)
    printed = done.stdout.replace("\n", "")
    assert "1490.0" in shown
    assert re.fullmatch(".*?".join(map(re.escape, shown.split("..."))), printed), done.stdout

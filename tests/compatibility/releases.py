"""The source of each real release, out of the project's history."""

import io
import subprocess
import tarfile
from pathlib import Path

RELEASES = {1: "47d25be8278193b4f9099e4213481c4204fd2066", 2: "e15f9fddbe1416506fbae1fffae9bd00f37f889f"}


def unpack(format, folder, *packages):
    git = ["git", "-C", Path(__file__).parents[2], "archive", RELEASES[format], *packages]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(git))) as tar:
        tar.extractall(folder, filter="data")
    return folder

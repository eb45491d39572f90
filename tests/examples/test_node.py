"""The Node.js example, on the current release of the `redis` package."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.processes import ServerProcess, build_clean_environment

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "clients/examples/node"


@pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="node and npm are not on PATH")
def test_node_sender_counts_users_and_checks_payments(tmp_path):
    directory = shutil.copytree(EXAMPLE_DIRECTORY, tmp_path / "node")
    subprocess.run(
        ["npm", "install", "--no-audit", "--no-fund", "--ignore-scripts"], cwd=directory, check=True
    )
    variables = {"FOOTFALL_TOKEN": "a-token-for-the-tests"}
    with ServerProcess(env=variables) as server:
        command = ["node", "sender.js", "127.0.0.1", str(server.port)]
        output = subprocess.check_output(
            command, cwd=directory, text=True, env=build_clean_environment(**variables), timeout=60
        )
    assert output.splitlines() == ["4 active", "pay-1 allowed", "pay-2 declined"]

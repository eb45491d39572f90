"""The manual is run as written: `python` blocks, the `$` lines of `console` blocks, and `toml` blocks."""

import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from footfall_server.cli.options import OPTIONS
from footfall_server.limits import Limits
from tests.support.processes import BIN, ServerProcess, build_clean_environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("protocol/*.md")), *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def parametrize_pages(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if find_code_blocks(page, language)], ids=lambda page: page.name
    )


def run_script(command, script, directory):
    with ServerProcess() as server:
        environment = build_clean_environment(
            FOOTFALL_SERVER=server.address, PATH=f"{BIN}:{os.environ['PATH']}"
        )
        script = script.replace("127.0.0.1:7440", server.address).replace(". .venv/bin/activate", "")
        process = subprocess.run(
            [*command, script], cwd=directory, env=environment, capture_output=True, text=True
        )
    assert process.returncode == 0, process.stderr
    return process.stdout


@parametrize_pages("python")
def test_python_blocks(page, tmp_path):
    run_script([sys.executable, "-c"], "\n".join(find_code_blocks(page, "python")), tmp_path)


@parametrize_pages("console")
def test_console_blocks(page, tmp_path):
    lines = "".join(find_code_blocks(page, "console")).splitlines()
    output = run_script(
        ["bash", "-euo", "pipefail", "-c"],
        "\n".join(line[2:] for line in lines if line[:2] == "$ "),
        tmp_path,
    )
    assert {line for line in lines if line.isdigit()} <= set(output.splitlines())


@parametrize_pages("toml")
def test_config_blocks(page, tmp_path):
    for block in find_code_blocks(page, "toml"):
        (tmp_path / "footfall.toml").write_text(block)
        with ServerProcess("--config", tmp_path / "footfall.toml") as server:
            assert server.stop() == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", file.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_each_guarantee_names_a_test_that_exists():
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/*.py"))
    guarantees = (ROOT / "docs/guarantees.md").read_text()
    for row in re.findall(r"^\| (?!promise|not promised).*", guarantees, re.M):
        names = re.findall(r"`(test_\w+)`", row)
        assert names, row
        assert all(f"def {name}(" in tests for name in names), row


def test_every_option_is_documented():
    manual = (ROOT / "docs/operating.md").read_text() + (ROOT / "docs/cluster.md").read_text()
    assert len(OPTIONS) > len(fields(Limits))
    assert [option.opts[0] for option in OPTIONS if option.opts[0] not in manual] == []

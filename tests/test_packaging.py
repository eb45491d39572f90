"""Both distributions, installed into new environments and run outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.processes import ServerProcess, build_clean_environment

ROOT = Path(__file__).parents[1]
SOURCES = ["pyproject.toml", "README.md", ".gitignore", "protocol", "server", "clients"]

COUNT_WITH_BOTH_CLIENTS = """
import asyncio, importlib.metadata, sys, footfall

async def main(address, name):
    with footfall.Client(address) as ff:
        ff.create(name)
        ff.record(name, "ann")
    async with footfall.AsyncClient(address) as ff:
        await ff.record(name, "bob")
        print(await ff.count(name), *(package.name for package in importlib.metadata.distributions()))

asyncio.run(main(*sys.argv[1:]))
"""


def run_command(*command, cwd):
    return subprocess.check_output(command, cwd=cwd, text=True, env=build_clean_environment(), timeout=150)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that what is tested need not be committed."""
    directory = tmp_path_factory.mktemp("repository")
    for name in SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, directory)
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-q", "-m", "Sources"]):
        run_command(*git, *arguments, cwd=directory)
    return directory


def install(repository, subdirectory, form, directory, *flags):
    """Returns the `bin` directory of a new environment."""
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    if form == "wheel":
        run_command(*pip, "wheel", "--no-deps", repository / subdirectory, cwd=directory)
        [requirement] = directory.glob("*.whl")
    else:
        requirement = f"git+{repository.as_uri()}" + (subdirectory and f"#subdirectory={subdirectory}")
    venv.create(directory / "env", symlinks=True)
    run_command(
        *pip,
        "--python",
        directory / "env/bin/python",
        "install",
        "--no-compile",
        *flags,
        requirement,
        cwd=directory,
    )
    return directory / "env/bin"


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_the_light_client_records_and_counts_alone(repository, form, tmp_path, server, name):
    programs = install(repository, "clients/python", form, tmp_path)
    output = run_command(
        programs / "python", "-c", COUNT_WITH_BOTH_CLIENTS, server.address, name, cwd=tmp_path
    )
    count, *installed = output.split()
    assert count == "2"
    assert "footfall-client" in installed
    assert not {"anyio", "numpy", "numba", "click", "trio", "footfall"} & set(installed)


def test_the_full_distribution_serves_and_counts(repository, tmp_path):
    site_directories = {}
    for form in ("wheel", "git"):
        (tmp_path / form).mkdir()
        programs = install(repository, "", form, tmp_path / form, "--no-deps")
        [site_directories[form]] = programs.parent.glob("lib/*/site-packages")
    # Both forms install the same files, so one start-up, which compiles the server, covers both.
    files = [
        {path.relative_to(directory): path.read_bytes() for path in directory.glob("*/**/*") if is_code(path)}
        for directory in site_directories.values()
    ]
    assert files[0] == files[1]
    # Reuses the test environment's dependencies. Its own .pth files are not read, so the checkout is hidden.
    (site_directories["git"] / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    with ServerProcess(program=[programs / "footfall-server"]) as server:
        footfall = [programs / "footfall", "--server", server.address]
        run_command(*footfall, "create", "online", cwd=tmp_path)
        run_command(*footfall, "record", "online", "ann", "bob", "ann", cwd=tmp_path)
        assert run_command(*footfall, "count", "online", cwd=tmp_path) == "2\n"


def is_code(path):
    return path.is_file() and ".dist-info" not in str(path)

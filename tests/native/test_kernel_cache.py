import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import footfall_server
from tests.support.processes import build_clean_environment

KERNEL_MODULE = """
from footfall_server.constant import VALUE
from footfall_server.native.jit import kernel

@kernel
def get_value() -> int:
    return VALUE
"""


@pytest.fixture
def run_kernel(tmp_path):
    """Runs a kernel that takes a constant from another file, in a copy of the package."""
    package = shutil.copytree(Path(footfall_server.__file__).parent, tmp_path / "footfall_server")
    (package / "__init__.py").write_text("")
    (package / "example.py").write_text(KERNEL_MODULE)

    def run(value, cache_directory=tmp_path / "cache", statement="print(k.is_cached, k())"):
        (package / "constant.py").write_text(f"VALUE = {value}\n")
        environment = build_clean_environment(
            NUMBA_CACHE_DIR=str(cache_directory), PYTHONDONTWRITEBYTECODE="1"
        )
        program = f"from footfall_server.example import get_value as k; {statement}"
        return subprocess.check_output(
            [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
        )

    return run


def test_a_change_in_another_file_compiles_the_kernel_again(run_kernel):
    assert [run_kernel(value) for value in (1, 1, 2)] == ["False 1\n", "True 1\n", "False 2\n"]


@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_an_empty_cache_file_is_compiled_again(run_kernel, tmp_path, suffix):
    run_kernel(1)
    (path,) = tmp_path.glob(f"cache/**/*.{suffix}")
    path.write_bytes(b"")
    assert run_kernel(1).split()[1] == "1"
    assert path.stat().st_size > 0


def test_a_kernel_runs_where_the_cache_cannot_be_written(run_kernel, tmp_path):
    (tmp_path / "file").touch()
    assert [run_kernel(1, tmp_path / "file/cache") for _ in range(2)] == ["False 1\n"] * 2


def test_the_first_start_compiles_in_a_child_and_so_holds_no_compiler_memory(run_kernel):
    statement = (
        "from footfall_server.native.jit import fill_kernel_cache; fill_kernel_cache(); k(); "
        "print(k._dispatcher.stats.cache_hits.total(), k._dispatcher.stats.cache_misses.total())"
    )
    assert run_kernel(1, statement=statement) == "1 0\n"


def test_a_filled_cache_is_read_where_no_file_can_be_created(run_kernel):
    """File modes do not stop root, so the probe with which numba tests a directory is made to fail."""
    run_kernel(1)
    statement = (
        "import tempfile, unittest.mock; tempfile.TemporaryFile = unittest.mock.Mock(side_effect=PermissionError); "
        "print(k(), k._dispatcher.stats.cache_hits.total())"
    )
    assert run_kernel(1, statement=statement) == "1 1\n"

import os
import runpy
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
runpy.run_path(str(ROOT / "engine/runtime/bootstrap.py"))["register_package"]()

# A bound port that never listens: PROJ is offline in every test and child process, whatever PROJ_NETWORK says.
CLOSED_SOCKET = socket.socket()
CLOSED_SOCKET.bind(("127.0.0.1", 0))
CLOSED_ADDRESS = f"127.0.0.1:{CLOSED_SOCKET.getsockname()[1]}"
os.environ["PROJ_NETWORK_ENDPOINT"] = f"http://{CLOSED_ADDRESS}"


@pytest.fixture(scope="session")
def closed_address():
    return CLOSED_ADDRESS


@pytest.fixture(scope="session")
def sample_files(tmp_path_factory):
    from massing.training.synthetic.sample import write_sample

    return write_sample(tmp_path_factory.mktemp("sample"))


@pytest.fixture(scope="session")
def data_directory():
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data is not part of the repository, and is not in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def qgis_process(tmp_path_factory):
    from massing.scripts.qgis_process import QgisProcess

    return QgisProcess(tmp_path_factory.mktemp("profile"))

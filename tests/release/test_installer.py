"""The installer against wheels, an index and a proxy that the tests build."""

import os
import subprocess
import sys
import threading
import zipfile
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from massing.engine.runtime import dependencies
from massing.engine.runtime.errors import DependencyError, MassingError
from massing.engine.runtime.installer import PackageInstaller
from massing.scripts.qgis_process import QgisProcess


def write_wheel(directory, name, version, requires=()):
    path = directory / f"{name}-{version}-py3-none-any.whl"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", f"__version__ = {version!r}\n")
        prefix = f"{name}-{version}.dist-info"
        wheel.writestr(f"{prefix}/METADATA", metadata + "".join(f"Requires-Dist: {line}\n" for line in requires))
        wheel.writestr(f"{prefix}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{prefix}/RECORD", "")
    return path


@pytest.fixture
def install_example(tmp_path, monkeypatch):
    """Installs the package `example`, of which only version 1.0 is compatible with the installed numpy."""
    write_wheel(tmp_path, "example", "1.0", ["numpy>=1", "example_dependency"])
    write_wheel(tmp_path, "example", "2.0", ["numpy>=999"])
    write_wheel(tmp_path, "numpy", "999.0")
    write_wheel(tmp_path, "example_dependency", "3.0")
    monkeypatch.setitem(dependencies.get_requirements(), "example", "example>=1.0")
    installer = PackageInstaller(
        tmp_path / "a profile", wheel_directory=tmp_path, log=print, check_canceled=lambda: None
    )
    return lambda: installer.install_packages(["example"], dependencies.QGIS_SCOPE)


def test_install_keeps_installed_numpy_and_overrides_pip_settings(install_example, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_USER", "1")
    monkeypatch.setenv("PIP_REQUIRE_VIRTUALENV", "true")
    monkeypatch.setenv("PIP_PREFIX", str(tmp_path / "prefix"))
    assert install_example() == ["example==1.0", "example_dependency==3.0"]
    (directory,) = dependencies.get_package_root(tmp_path / "a profile").iterdir()
    assert sorted(path.parent.name for path in directory.glob("*/__init__.py")) == ["example", "example_dependency"]


def test_pip_failure_with_no_error_line_reports_last_line(install_example, monkeypatch):
    monkeypatch.setenv("PIP_TIMEOUT", "invalid")
    with pytest.raises(DependencyError, match=r"pip failed .*invalid"):
        install_example()


def test_outdated_pip_is_reported(install_example, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write_wheel(tmp_path, "pip", "20.0.2"))
    with pytest.raises(DependencyError, match=r"needs pip 22\.0 or later, .* has pip 20\.0\.2"):
        install_example()


def test_outdated_shapely_is_reported_and_overridden_in_qgis(sample_files, tmp_path):
    with zipfile.ZipFile(write_wheel(tmp_path, "shapely", "1.8.5")) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "site/shapely/geometry.py").write_text("class base:\n    BaseGeometry = object\n")
    environment = os.environ | {"PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}"}
    qgis = QgisProcess(tmp_path, environment=environment)
    parameters = {"INPUT": sample_files.ground_truth, "TRUTH": sample_files.ground_truth}
    with pytest.raises(MassingError, match=r"shapely has version 1\.8\.5, but Massing needs 2\.0.*installdependencies"):
        qgis.run_algorithm("score", **parameters)
    assert qgis.run_algorithm("installdependencies", WHEELS=f"{sys.prefix}/extra/wheels")["INSTALLED"].startswith(
        "shapely==2."
    )
    assert qgis.run_algorithm("score", **parameters)["F1"] == 1
    assert (tmp_path / "site/shapely/__init__.py").exists()


def test_pip_uses_the_proxy_configured_in_qgis(closed_address, tmp_path):
    wheel = write_wheel(tmp_path, "lazrs", "0.9")
    credentials = set()

    class ProxyHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            credentials.add(self.headers["Proxy-Authorization"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(wheel.read_bytes() if self.path.endswith(".whl") else f'<a href="{wheel.name}">'.encode())

    with zipfile.ZipFile(write_wheel(tmp_path, "lazrs", "0.1")) as outdated_wheel:
        outdated_wheel.extractall(tmp_path / "site")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")} | {
        "PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_CACHE_DIR": "1",
        "PIP_INDEX_URL": f"http://{closed_address}/simple",
    }
    with HTTPServer(("127.0.0.1", 0), ProxyHandler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        qgis = QgisProcess(tmp_path, environment=environment)
        (settings,) = tmp_path.glob("profiles/default/*/QGIS?.ini")
        with settings.open("a") as file:
            file.write(
                "\n[proxy]\nproxyEnabled=true\nproxyType=HttpProxy\nproxyHost=127.0.0.1\n"
                f"proxyPort={proxy.server_port}\nproxyUser=user\nproxyPassword=a@b:c\n"
            )
        try:
            assert qgis.run_algorithm("installdependencies")["INSTALLED"] == "lazrs==0.9"
        finally:
            proxy.shutdown()
    assert credentials == {f"Basic {b64encode(b'user:a@b:c').decode()}"}


@pytest.mark.parametrize(
    ("version", "min_version", "expected"),
    [("1.8.5.post1", "2.0", True), ("2", "2.0", False), ("3.12.2", "3.6", False), ("2.3.1+cu121", "2.4", True)],
)
def test_versions_are_compared_numerically(version, min_version, expected):
    assert dependencies.is_older_version(version, min_version) == expected


def test_engine_rejects_outdated_gdal():
    code = "from osgeo import gdal; gdal.VersionInfo = lambda *_: '3.2.2'; import massing.engine.core"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "DependencyError: Massing needs GDAL 3.6 or later, but this is GDAL 3.2.2" in result.stderr

import os
import shutil
import subprocess
import sys

from massing.engine.imagery.detector import ImageryDetector, ImageryOptions
from massing.engine.imagery.raster import RasterFile
from massing.engine.lidar.dataset import PointCloudDataset, PointCloudOptions
from massing.engine.lidar.detector import LidarDetector, LidarOptions
from massing.engine.pipeline.checkpoint import TileCheckpoint
from massing.engine.pipeline.extraction import run_on_threads
from massing.scripts.qgis_process import ROOT
from support.scenes import load_model

# Appends to one module at a time, and prints those that leave the checkpoint key unchanged.
LIST_UNHASHED_MODULES = """
import sys
from pathlib import Path
from types import SimpleNamespace
from massing.engine.pipeline import checkpoint

engine_directory = Path(sys.argv[1])
assert Path(checkpoint.__file__).is_relative_to(engine_directory)
tile_checkpoint = checkpoint.TileCheckpoint(Path("unused"), None)
detector = SimpleNamespace(input_paths=[], cache_key=None, grid=None, target_window=None)
for path in engine_directory.rglob("*.py"):
    previous_key = tile_checkpoint.compute_key(detector)
    assert tile_checkpoint.compute_key(detector) == previous_key
    path.write_bytes(path.read_bytes() + b"# edited")
    if tile_checkpoint.compute_key(detector) == previous_key:
        print(path)
"""


def test_editing_any_engine_module_changes_the_checkpoint_key(tmp_path):
    package_directory = tmp_path / "massing"
    shutil.copytree(ROOT / "engine", package_directory / "engine", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("__init__.py", "requirements.txt"):
        shutil.copy(ROOT / name, package_directory)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [sys.executable, "-c", LIST_UNHASHED_MODULES, package_directory / "engine"]
    assert subprocess.check_output(command, env=environment, text=True).splitlines() == []


def test_each_imagery_option_changes_the_checkpoint_key(sample_files, tmp_path):
    def compute_key(**options):
        detector = ImageryDetector.open(
            RasterFile(sample_files.image), load_model("imagery"), ImageryOptions(**options)
        )
        return TileCheckpoint(tmp_path, run_on_threads).compute_key(detector)

    changes = [{}, {"test_time_augmentation": True}, {"min_building_area_m2": 50}, {"height_scale": 2}]
    assert compute_key() == compute_key()
    assert len({compute_key(**change) for change in changes}) == len(changes)


def test_each_lidar_option_changes_the_checkpoint_key(sample_files, tmp_path):
    def compute_key(ignore_classes=False, **options):
        point_cloud = PointCloudDataset.open(sample_files.point_cloud, PointCloudOptions(ignore_classes=ignore_classes))
        detector = LidarDetector.open(point_cloud, load_model("lidar"), LidarOptions(**options))
        return TileCheckpoint(tmp_path, run_on_threads).compute_key(detector)

    changes = [{}, {"ignore_classes": True}, {"split_at_steps": True}, {"min_building_area_m2": 50}]
    assert compute_key() == compute_key()
    assert len({compute_key(**change) for change in changes}) == len(changes)

"""Results do not depend on the thread count, the tile grid, resuming from a checkpoint, or the executor."""

import gc
import os
import pickle
import signal
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pytest
from osgeo import gdal

from massing.engine.imagery import detector as imagery
from massing.engine.imagery.raster import RasterFile
from massing.engine.lidar.dataset import PointCloudDataset
from massing.engine.lidar.detector import LidarDetector
from massing.engine.pipeline import checkpoint, dask_executor
from massing.engine.pipeline.extraction import extract_buildings, run_on_threads
from massing.engine.runtime.errors import CanceledError, ClusterError, IncompleteResultError
from massing.engine.runtime.progress import Progress
from support.buildings import compute_metrics, compute_overlap_area
from support.scenes import extract_from_image, extract_from_point_cloud, load_model, write_mosaic


@pytest.fixture(scope="module", autouse=True)
def check_datasets_are_released(sample_files):
    """A dataset that outlives QGIS's shutdown of GDAL crashes the interpreter when it is finally closed."""

    def list_datasets():
        gc.collect()
        return [value for value in gc.get_objects() if type(value) is gdal.Dataset]

    initial_datasets = list_datasets()
    yield
    assert [dataset for dataset in list_datasets() if dataset not in initial_datasets] == []


@pytest.fixture(scope="module")
def image(sample_files, tmp_path_factory):
    return write_mosaic(sample_files.image, tmp_path_factory.mktemp("mosaic") / "mosaic.tif", 5, 3)


@pytest.fixture(scope="module")
def expected_buildings(image):
    return extract_from_image(image)


def create_detector(image):
    return imagery.ImageryDetector.open(RasterFile(str(image)), load_model("imagery"))


@pytest.mark.parametrize("worker_count", [1, 3])
def test_result_is_independent_of_thread_count(worker_count, image, expected_buildings):
    assert (
        list(extract_buildings(create_detector(image), executor=partial(run_on_threads, worker_count=worker_count)))
        == expected_buildings
    )


def test_tile_size_does_not_split_buildings(image, expected_buildings, monkeypatch):
    monkeypatch.setattr(imagery, "TILE_SIZE_CELLS", 608)
    buildings = extract_from_image(image)
    assert compute_metrics(buildings, expected_buildings)["F1"] >= 0.97
    assert compute_overlap_area(buildings) < 1e-6


def test_canceled_job_resumes_from_checkpoint(image, expected_buildings, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MIN_TILE_COUNT", 2)
    fractions = [0]
    log = []
    with pytest.raises(CanceledError):
        list(
            extract_buildings(
                create_detector(image),
                Progress(fractions.append, lambda: fractions[-1] >= 0.5),
                executor=checkpoint.TileCheckpoint(tmp_path, run_on_threads).run_tiles,
            )
        )
    resumed_checkpoint = checkpoint.TileCheckpoint(tmp_path, run_on_threads)
    assert (
        list(extract_buildings(create_detector(image), Progress(log=log.append), executor=resumed_checkpoint.run_tiles))
        == expected_buildings
    )
    assert log == ["Resuming from 4 finished tiles of 8."]
    resumed_checkpoint.discard()
    assert not list(tmp_path.iterdir())


@pytest.fixture
def corrupt_image(image, tmp_path):
    content = bytearray(image.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 200_000] = bytes(200_000)
    path = tmp_path / "corrupt.tif"
    path.write_bytes(content)
    return path


def test_corrupt_block_raises_after_yielding_other_buildings(corrupt_image, expected_buildings):
    buildings = []
    with pytest.raises(IncompleteResultError, match=r"^corrupt\.tif is corrupt"):
        buildings.extend(extract_buildings(create_detector(corrupt_image)))
    assert compute_metrics(buildings, expected_buildings)["F1"] > 0.95


@pytest.fixture(scope="module")
def local_cluster():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as dask_cluster:
        yield dask_cluster


@pytest.fixture
def cluster(local_cluster, monkeypatch):
    monkeypatch.setattr(dask_executor, "TILES_PER_TASK", 1)
    executor = dask_executor.DaskExecutor(local_cluster.scheduler_address)
    yield executor
    executor.close()


def test_cluster_reads_point_cloud_directory(cluster, sample_files, tmp_path):
    las = laspy.read(sample_files.point_cloud)
    for number in range(3):
        las.write(tmp_path / f"{number}.laz")
        las.X = np.array(las.X) + 25600
    detector = LidarDetector.open(PointCloudDataset.open(tmp_path), load_model("lidar"), distributed_map=cluster.map)
    assert list(extract_buildings(detector, executor=cluster.run_tiles)) == extract_from_point_cloud(tmp_path)


def test_cluster_result_is_unchanged_when_worker_is_killed(cluster, local_cluster, image, expected_buildings):
    pids_to_kill = [local_cluster.workers[0].pid]

    def kill_worker_once(_):
        if pids_to_kill:
            os.kill(pids_to_kill.pop(), signal.SIGKILL)

    progress = Progress(on_progress=kill_worker_once)
    assert list(extract_buildings(create_detector(image), progress, executor=cluster.run_tiles)) == expected_buildings
    assert not pids_to_kill


def test_scheduler_does_not_open_input(cluster, sample_files, monkeypatch):
    detector = create_detector(sample_files.image)
    expected = extract_from_image(sample_files.image)
    # The scheduler runs in this process, and the workers do not.
    monkeypatch.delattr("massing.engine.imagery.raster.open_raster_dataset")
    assert list(extract_buildings(detector, executor=cluster.run_tiles)) == expected


def test_invalid_scheduler_address_raises():
    with pytest.raises(ClusterError, match="No Dask scheduler"):
        dask_executor.DaskExecutor("nonsense://")


def test_cluster_reports_read_errors_without_modifying_detector(cluster, corrupt_image):
    detector = create_detector(corrupt_image)
    with pytest.raises(IncompleteResultError, match=r"^corrupt\.tif "):
        list(extract_buildings(detector, executor=cluster.run_tiles))
    assert not detector.read_errors


def test_relative_point_cloud_path_is_resolved_for_workers(cluster, sample_files, monkeypatch):
    monkeypatch.chdir(sample_files.point_cloud.parent)
    detector = LidarDetector.open(
        PointCloudDataset.open(Path(sample_files.point_cloud.name)), load_model("lidar"), distributed_map=cluster.map
    )
    assert list(extract_buildings(detector, executor=cluster.run_tiles)) == extract_from_point_cloud(
        sample_files.point_cloud
    )


def test_relative_image_path_is_resolved_for_workers(cluster, sample_files, monkeypatch):
    monkeypatch.chdir(sample_files.image.parent)
    assert list(
        extract_buildings(create_detector(sample_files.image.name), executor=cluster.run_tiles)
    ) == extract_from_image(sample_files.image)


def test_tasks_hold_no_platform_specific_path_class(sample_files):
    task = dask_executor.serialize_task(len, PointCloudDataset.open(sample_files.point_cloud))
    assert type(sample_files.point_cloud).__name__.encode() not in task
    assert pickle.loads(task)[1].files[0].path == sample_files.point_cloud


def test_input_missing_on_worker_is_named(tmp_path):
    path = tmp_path / "tile.laz"
    path.touch()
    task = dask_executor.serialize_task(len, path)
    path.unlink()
    with pytest.raises(ClusterError, match=r"worker cannot find .*tile\.laz"):
        pickle.loads(task)


def test_scheduler_without_workers_warns_and_times_out(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(dask_executor, "WORKER_TIMEOUT_S", 1)
    warnings = []
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as scheduler:
        cluster = dask_executor.DaskExecutor(scheduler.scheduler_address)
        with pytest.raises(ClusterError, match="had no workers for 1 s"):
            list(cluster.map(abs, [-1], Progress(warn=warnings.append)))
        cluster.close()
    assert warnings == [f"The scheduler at {scheduler.scheduler_address} has no workers: waiting 1 s for one."]


def test_tls_address_without_certificates_names_the_settings(closed_address):
    with pytest.raises(ClusterError, match=r"needs TLS certificates.*distributed\.comm\.tls"):
        dask_executor.DaskExecutor(f"tls://{closed_address}")

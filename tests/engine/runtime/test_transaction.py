"""Staging, commit and rollback of output files. It needs no QGIS, so it also runs on the oldest supported GDAL."""

import os
import stat
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from osgeo import gdal_array, ogr

from massing.engine.core.grid import Window
from massing.engine.formats.containers import check_layer_writable, replace_layer
from massing.engine.formats.geotiff import NO_DATA_VALUE, open_geotiff_writer
from massing.engine.runtime.errors import OutputError
from massing.engine.runtime.file_io import atomic_write, write_text
from massing.engine.runtime.transaction import OutputTransaction
from massing.training.synthetic.writers import create_grid

KILLED_WRITER = """
import os, runpy, sys, pathlib
runpy.run_path(sys.argv[1])["register_package"]()
from massing.engine.runtime.file_io import atomic_write
with atomic_write(pathlib.Path(sys.argv[2])) as path:
    path.write_text("unfinished")
    os._exit(9)
"""


def read_files(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.is_file()}


def write_shapefile_and_raster(directory, text):
    with OutputTransaction() as transaction:
        transaction.declare_target("OUTPUT", directory / "a.shp")
        with atomic_write(directory / "a.shp") as path:
            for suffix in (".shp", ".dbf", ".shx"):
                path.with_suffix(suffix).write_text(text)
        write_text(directory / "a.tif", text)


def test_failure_of_any_rename_restores_all_files(tmp_path, monkeypatch):
    write_shapefile_and_raster(tmp_path, "earlier")
    (tmp_path / "a.tif.ovr").write_text("earlier")
    expected = read_files(tmp_path)
    replace = os.replace
    # Five files are moved out, and four are moved in.
    for failing_index in range(9):
        indexes = count()

        def replace_or_fail(source, destination, indexes=indexes, failing_index=failing_index):
            if next(indexes) == failing_index:
                raise PermissionError(13, "Access is denied")
            replace(source, destination)

        monkeypatch.setattr(os, "replace", replace_or_fail)
        with pytest.raises(OutputError, match="No output was replaced"):
            write_shapefile_and_raster(tmp_path, "new")
        assert read_files(tmp_path) == expected
        assert len(list(tmp_path.glob("massing-recovered-*/new/a.*"))) == 4 * (failing_index + 1)


def test_file_in_another_directory_stays_out_of_the_transaction(tmp_path):
    with OutputTransaction() as transaction:
        transaction.declare_target("OUTPUT", tmp_path / "a.txt")
        write_text(tmp_path / "a.txt", "output")
        write_text(tmp_path / "checkpoints" / "b.txt", "checkpoint")
        assert (read_files(tmp_path), read_files(tmp_path / "checkpoints")) == ({}, {"b.txt": "checkpoint"})
    assert read_files(tmp_path) == {"a.txt": "output"}


def test_directory_of_dead_process_is_removed_and_that_of_live_one_is_kept(tmp_path):
    bootstrap_script = Path(__file__).parents[3] / "engine/runtime/bootstrap.py"
    subprocess.run([sys.executable, "-c", KILLED_WRITER, bootstrap_script, tmp_path / "a.txt"], check=False)
    (abandoned,) = tmp_path.glob(".massing-*")
    with atomic_write(tmp_path / "a.txt") as path:
        assert not abandoned.exists()
        path.write_text("first")
        write_text(tmp_path / "b.txt", "second")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "b.txt"]


def test_backup_of_interrupted_commit_is_preserved(tmp_path):
    backup_directory = tmp_path / ".massing-1" / "previous"
    backup_directory.mkdir(parents=True)
    (backup_directory / "a.txt").write_text("earlier")
    (backup_directory.parent / "lock").write_text("1")
    write_text(tmp_path / "b.txt", "new")
    assert (tmp_path / "massing-recovered-1/previous/a.txt").read_text() == "earlier"


def test_staging_directory_has_default_permissions(tmp_path):
    """On Windows, a file keeps the owner-only ACL of a directory that was created with mode 0o700."""
    (tmp_path / "plain").mkdir()
    with atomic_write(tmp_path / "a.txt") as path:
        path.touch()
        modes = {stat.S_IMODE(directory.stat().st_mode) for directory in (*path.parents[:2], tmp_path / "plain")}
    assert len(modes) == 1


def test_unwritable_directory_fails_at_the_first_attempt(tmp_path, monkeypatch):
    attempts = []
    mkdir = Path.mkdir

    def deny_subdirectory(path, **options):
        if path.parent != tmp_path:
            return mkdir(path, **options)
        attempts.append(path)
        raise PermissionError(13, "Access is denied")

    monkeypatch.setattr(Path, "mkdir", deny_subdirectory)
    with pytest.raises(OutputError, match=r"a\.txt cannot be written: Access is denied"):
        OutputTransaction().declare_target("OUTPUT", tmp_path / "a.txt")
    assert len(attempts) == 1


def test_directory_is_not_replaced(tmp_path):
    (tmp_path / "a.txt").mkdir()
    with pytest.raises(OutputError, match="is a directory"):
        write_text(tmp_path / "a.txt", "new")


@pytest.mark.parametrize("band_count", [1, 2])
def test_geotiff_round_trip(tmp_path, band_count):
    values = np.random.default_rng(0).random((band_count, 300, 520), np.float32)
    values[:, :40] = np.nan
    area = Window(0, 0, 300, 520)
    with open_geotiff_writer(tmp_path / "a.tif", create_grid(0, 0.5), area, ["a", "b"][:band_count]) as write:
        for window in (Window(0, 0, 300, 200), Window(0, 200, 300, 520)):
            write(window, values[(slice(None), *window.to_slices(area))])
    actual = gdal_array.LoadFile(str(tmp_path / "a.tif")).reshape(values.shape)
    assert np.array_equal(actual, np.nan_to_num(values, nan=NO_DATA_VALUE))


@pytest.mark.parametrize(("suffix", "driver"), [("gpkg", "GPKG"), ("sqlite", "SQLite"), ("gdb", "OpenFileGDB")])
def test_replace_layer_keeps_other_layers(tmp_path, suffix, driver):
    paths = tmp_path / f"source.{suffix}", tmp_path / f"city.{suffix}"
    for path, heights in zip(paths, ({"city": 7}, {"roads": 1, "city": 2}), strict=True):
        dataset = ogr.GetDriverByName(driver).CreateDataSource(str(path))
        for name, height in heights.items():
            layer = dataset.CreateLayer(name, geom_type=ogr.wkbPoint)
            layer.CreateField(ogr.FieldDefn("height", ogr.OFTReal))
            feature = ogr.Feature(layer.GetLayerDefn())
            feature["height"] = height
            feature.SetGeometry(ogr.CreateGeometryFromWkt("POINT (1 2)"))
            layer.CreateFeature(feature)
        del layer, dataset
    check_layer_writable(paths[1], "city")
    replace_layer(*paths, "city")
    dataset = ogr.Open(str(paths[1]))
    assert {layer.GetName(): [row["height"] for row in layer] for layer in dataset} == {"roads": [1], "city": [7]}

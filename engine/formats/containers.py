"""Multi-layer datasets (GeoPackage, SQLite, file geodatabase), of which an output replaces only one layer."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from osgeo import gdal, ogr

from ..core.gdal_io import suppress_gdal_warnings
from ..runtime.errors import OutputError

CONTAINER_SUFFIXES = (".gpkg", ".sqlite", ".gdb")
SQLITE_SIGNATURE = b"SQLite format 3\0"
MIN_SQLITE_SIZE_BYTES = 512


def is_container(path: Path) -> bool:
    """Return whether `path` is an existing database, whatever its contents."""
    if path.is_dir():
        return path.suffix.lower() == ".gdb" and any(path.iterdir())
    if not path.is_file() or path.stat().st_size < MIN_SQLITE_SIZE_BYTES:
        return False
    # A file that is named like a database is not read: closing it would release SQLite's POSIX locks in this process.
    if path.suffix.lower() in CONTAINER_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(len(SQLITE_SIGNATURE)) == SQLITE_SIGNATURE


def normalize_layer_name(name: str) -> str:
    """Return a key under which names match after any driver's laundering."""
    return re.sub(r"\W", "_", name.lower())


def list_layer_names(path: Path) -> list[str]:
    """Return the vector layers of `path`, or none if GDAL cannot open it."""
    try:
        with suppress_gdal_warnings():
            dataset = gdal.OpenEx(str(path), gdal.OF_VECTOR)
            return _list_layer_names(dataset)
    except RuntimeError:
        return []


def check_layer_writable(path: Path, layer_name: str) -> None:
    """Raise OutputError unless the container can be updated and `layer_name` is unused or names a vector layer."""
    try:
        dataset = _open_for_update(path)
        if path.is_dir() or layer_name.lower() in map(str.lower, _list_layer_names(dataset)):
            return
        rows = dataset.ExecuteSQL("SELECT name FROM sqlite_master")
        table_names = [row.GetField(0).lower() for row in rows]
        dataset.ReleaseResultSet(rows)
    except RuntimeError as error:
        raise OutputError(f"{path.name} cannot be opened for update: {error}.") from error
    finally:
        dataset = None
    if layer_name.lower() in table_names:
        raise OutputError(
            f"{path.name} has a raster or other table named '{layer_name}', which would be lost: "
            "choose another file or layer name."
        )


def replace_layer(source_path: Path, container_path: Path, layer_name: str) -> None:
    """Copy the only layer of `source_path` into the container as `layer_name`.

    In a GeoPackage or SQLite file this is atomic. A file geodatabase has no journal, so pass a copy of one.
    Raises OutputError if the layer cannot be written.
    """
    try:
        source = gdal.OpenEx(str(source_path), gdal.OF_VECTOR)
        container = _open_for_update(container_path)
        if container_path.is_dir():
            _copy_layer(source.GetLayer(0), container, layer_name)
        else:
            with _run_in_transaction(container):
                _copy_layer(source.GetLayer(0), container, layer_name)
        return
    except RuntimeError as error:
        cause = str(error)
    finally:
        source = container = None
    # Chained to the GDAL error, this one would keep both datasets open.
    raise OutputError(f"Layer '{layer_name}' of {container_path.name} cannot be written: {cause}.")


@contextmanager
def _run_in_transaction(dataset: gdal.Dataset) -> Iterator[None]:
    dataset.StartTransaction()
    try:
        yield
    except BaseException:
        # On a full disk, SQLite has already rolled back.
        with suppress(RuntimeError):
            dataset.RollbackTransaction()
        raise
    dataset.CommitTransaction()


def merge_geodatabase(staged_path: Path, container_path: Path, layer_name: str) -> None:
    """Turn the single-layer geodatabase at `staged_path` into a copy of the container that includes that layer."""
    source_path = staged_path.rename(staged_path.with_stem(f"{staged_path.stem}-source"))
    shutil.copytree(container_path, staged_path)
    replace_layer(source_path, staged_path, layer_name)
    shutil.rmtree(source_path)
    expected_names = {name.lower() for name in (*list_layer_names(container_path), layer_name)}
    if {name.lower() for name in list_layer_names(staged_path)} != expected_names:
        raise OutputError(f"{container_path.name} cannot be written: its layers cannot be read back.")


def _open_for_update(path: Path) -> gdal.Dataset:
    with suppress_gdal_warnings():
        return gdal.OpenEx(str(path), gdal.OF_VECTOR | gdal.OF_UPDATE)


def _list_layer_names(dataset: gdal.Dataset) -> list[str]:
    return [dataset.GetLayer(index).GetName() for index in range(dataset.GetLayerCount())]


def _copy_layer(source: ogr.Layer, container: gdal.Dataset, layer_name: str) -> None:
    """Copy feature by feature: `CopyLayer` and `VectorTranslate` commit before the spatial index is written."""
    for index, name in reversed(list(enumerate(_list_layer_names(container)))):
        if name.lower() == layer_name.lower():
            container.DeleteLayer(index)
    options = {"FID": source.GetFIDColumn(), "GEOMETRY_NAME": source.GetGeometryColumn()}
    if container.GetDriver().ShortName == "SQLite":
        options["LAUNDER"] = "NO"
    layer = container.CreateLayer(
        layer_name,
        source.GetSpatialRef(),
        source.GetGeomType(),
        [f"{key}={value}" for key, value in options.items() if value],
    )
    if layer is None:
        raise RuntimeError("GDAL failed to create it, and the disk may be full")
    layer.CreateFields(source.schema)
    field_indices = list(range(len(source.schema)))
    for source_feature in source:
        feature = ogr.Feature(layer.GetLayerDefn())
        feature.SetFromWithMap(source_feature, True, field_indices)
        feature.SetFID(source_feature.GetFID())
        layer.CreateFeature(feature)
    layer.SyncToDisk()

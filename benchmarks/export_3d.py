"""Measures export3d through qgis_process, on copies of a layer's buildings. The layer must have a projected CRS."""

import argparse
import itertools
import math
import resource
import tempfile
from pathlib import Path

import numpy as np
import shapely
from osgeo import ogr

from ..scripts.qgis_process import QgisProcess
from .timing import measure_command


def write_copies(source_path: Path, building_count: int, path: Path) -> None:
    """Repeat the layer on a square grid until it has `building_count` features."""
    source_dataset = ogr.Open(str(source_path))
    source = source_dataset.GetLayer(0)
    features = [feature for feature in source if (geometry := feature.GetGeometryRef()) and not geometry.IsEmpty()]
    geometries = shapely.from_wkb([bytes(feature.GetGeometryRef().ExportToIsoWkb()) for feature in features])
    size = np.ptp(shapely.total_bounds(geometries).reshape(2, 2), axis=0)
    coordinates = shapely.get_coordinates(geometries, include_z=True)
    column_count = math.ceil(math.sqrt(building_count / len(features)))
    dataset = ogr.GetDriverByName("GPKG").CreateDataSource(str(path))
    layer = dataset.CreateLayer("buildings", source.GetSpatialRef(), source.GetGeomType())
    layer.CreateFields(source.schema)
    layer.StartTransaction()
    for copy_index in range(math.ceil(building_count / len(features))):
        offset = (*(size * divmod(copy_index, column_count)), 0)
        translated = shapely.to_wkb(shapely.set_coordinates(geometries.copy(), coordinates + offset))
        remaining_count = building_count - copy_index * len(features)
        for source_feature, wkb in itertools.islice(zip(features, translated, strict=True), remaining_count):
            feature = ogr.Feature(layer.GetLayerDefn())
            feature.SetFrom(source_feature)
            feature.SetGeometry(ogr.CreateGeometryFromWkb(wkb))
            layer.CreateFeature(feature)
    layer.CommitTransaction()


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layer", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[5_000, 50_000])
    parser.add_argument("--suffixes", nargs="+", default=[".glb", ".obj", ".html"])
    arguments = parser.parse_args()
    ogr.UseExceptions()
    directory = arguments.output_directory
    directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as profile_directory:
        qgis = QgisProcess(Path(profile_directory))
        for count in arguments.counts:
            layer_path = directory / f"{count}.gpkg"
            layer_path.unlink(missing_ok=True)
            write_copies(arguments.layer, count, layer_path)
            for suffix in arguments.suffixes:
                path = layer_path.with_suffix(suffix)
                command = ["qgis_process", "run", "massing:export3d", "--", f"INPUT={layer_path}", f"OUTPUT={path}"]
                start_seconds = get_child_cpu_seconds()
                usage = measure_command(command, qgis.environment)
                cpu_seconds = get_child_cpu_seconds() - start_seconds
                file_megabytes = path.stat().st_size / 1e6
                print(f"{path.name:12} CPU {cpu_seconds:5.1f} s, elapsed {usage}, file {file_megabytes:.1f} MB")


if __name__ == "__main__":
    main()

"""Measures the fit, fallback rate, validity and speed of roof reconstruction on LAZ tiles."""

import argparse
import time
from pathlib import Path

import laspy
import numpy as np
import shapely

from ..engine.core.building import get_geometries
from ..engine.core.onnx_model import OnnxModel
from ..engine.formats.geojson import read_geojson
from ..engine.lidar.dataset import PointCloudDataset, PointCloudOptions
from ..engine.lidar.detector import LidarDetector
from ..engine.pipeline.extraction import extract_buildings
from ..engine.pipeline.zonal_heights import measure_footprints
from ..engine.roofs.building_model import PRISM_LOD, BuildingModel, LocalFrame
from ..engine.roofs.metrics import measure_distances
from ..engine.roofs.solid import Solid
from ..engine.roofs.validation import find_defect
from ..engine.runtime.progress import NULL_PROGRESS
from ..engine.workflows.building_splitting import split_footprints
from ..engine.workflows.roof_reconstruction import create_frame, reconstruct_buildings

BUILDING_CLASS = 6
RMSE_THRESHOLDS_M = (0.1, 0.3)


def measure_model(model: BuildingModel, frame: LocalFrame, class_points: np.ndarray) -> tuple[bool, float]:
    """Return whether the output geometry is valid, and its RMSE from `class_points`, or NaN if there are none."""
    solid = Solid.from_polygons(shapely.get_parts(shapely.transform(model.geometry, frame.to_local, include_z=True)))
    rmse = (
        np.sqrt(np.mean(measure_distances(solid, frame.to_local(class_points)) ** 2)) if len(class_points) else np.nan
    )
    return find_defect(solid) is None, rmse


def select_points(points: np.ndarray, footprint: shapely.Geometry) -> np.ndarray:
    """Return the points within `footprint`. `points` is sorted by x."""
    candidates = points[slice(*np.searchsorted(points[:, 0], footprint.bounds[::2]))]
    return candidates[shapely.contains_xy(footprint, candidates[:, 0], candidates[:, 1])]


def measure_tile(path: Path, *, ignore_classes: bool) -> np.ndarray:
    """Return one row per building: is prism, is valid, `roof_rmse`, class RMSE, roof face count and CPU seconds.

    The footprints are those of NAME.cadastre.geojson if it exists, and otherwise extracted and split.
    """
    cadastre_path = path.with_suffix(".cadastre.geojson")
    cadastre, crs = read_geojson(cadastre_path) if cadastre_path.exists() else ([], None)
    point_cloud = PointCloudDataset.open(path, PointCloudOptions(crs=crs, ignore_classes=ignore_classes))
    detector = LidarDetector.open(point_cloud, OnnxModel("lidar"))
    footprints = get_geometries(cadastre or list(extract_buildings(detector)))
    if not cadastre:
        footprints, _ = split_footprints(detector, footprints, measure_footprints(detector, footprints), NULL_PROGRESS)
    start_time = time.process_time()
    heights = measure_footprints(detector, footprints)
    models = list(reconstruct_buildings(detector, footprints, heights, NULL_PROGRESS))
    cpu_time = (time.process_time() - start_time) / max(len(models), 1)

    las = laspy.read(path)
    class_points = las.xyz[las.classification == BUILDING_CLASS] * [1, 1, point_cloud.meters_per_z_unit]
    class_points = class_points[np.argsort(class_points[:, 0])]
    rows = []
    for model, footprint in zip(models, footprints, strict=True):
        if model:
            frame = create_frame(detector, footprint)
            is_valid, class_rmse = measure_model(model, frame, select_points(class_points, footprint))
            rows.append(
                [model.lod == PRISM_LOD, is_valid, model.roof_rmse_m, class_rmse, len(model.roof_faces), cpu_time]
            )
    return np.array(rows, float).reshape(-1, 6)


def format_rmse(values: np.ndarray) -> str:
    values = values[np.isfinite(values)]
    if not len(values):
        return "none"
    fractions = " ".join(f"{np.mean(values <= threshold):4.0%}" for threshold in RMSE_THRESHOLDS_M)
    return f"p75 {np.percentile(values, 75):.2f} p95 {np.percentile(values, 95):.2f} {fractions}"


def print_summary(name: str, rows: np.ndarray) -> None:
    is_prism, is_valid, roof_rmse, class_rmse, face_counts, cpu_times = rows.T
    print(
        f"{name:20} {len(rows):4} buildings, {is_prism.mean():5.1%} prisms, {is_valid.mean():6.1%} valid, "
        f"median {np.median(face_counts):2.0f} roof faces, {1 / cpu_times.mean():4.1f} per CPU second; "
        f"roof_rmse {format_rmse(roof_rmse)}; class {BUILDING_CLASS} {format_rmse(class_rmse)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path, nargs="+")
    parser.add_argument("--ignore-classes", action="store_true")
    arguments = parser.parse_args()
    print(f"The two percentages after each RMSE are the buildings within {RMSE_THRESHOLDS_M} m.")
    results = []
    for path in arguments.tiles:
        if len(rows := measure_tile(path, ignore_classes=arguments.ignore_classes)):
            print_summary(path.stem, rows)
            results.append(rows)
    print_summary("all", np.concatenate(results))


if __name__ == "__main__":
    main()

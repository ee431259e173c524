"""Compares regularization with the buildingregulariser package, on rasterized and repolygonized real footprints."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from shapely import affinity

from ..engine.core.building import get_geometries
from ..engine.core.grid import Window
from ..engine.core.polygons import get_largest_part
from ..engine.core.rasterization import polygonize_labels, rasterize_polygons
from ..engine.formats.geojson import read_geojson
from ..engine.vectorization.regularization import regularize_polygons

PIXEL_SIZE_M = 0.5
MIN_FOOTPRINT_AREA_M2 = 20
MAX_FOOTPRINT_COUNT = 3000
GRID_SPACING_M = 500
FOOTPRINTS_PER_COLUMN = 100
BASELINE_TOLERANCES_PX = (1, 2, 3)


def pixelate_footprint(footprint: shapely.Geometry) -> shapely.Geometry:
    """Rasterize at `PIXEL_SIZE_M`, and return the largest polygon of the mask, in metres."""
    footprint_px = shapely.transform(footprint, lambda points: points / PIXEL_SIZE_M)
    left, top, right, bottom = map(int, footprint_px.bounds)
    window = Window(top, left, bottom, right).buffer(2)
    polygons, _ = polygonize_labels(rasterize_polygons([footprint_px], window), window)
    return shapely.transform(get_largest_part(shapely.union_all(polygons)), lambda points: points * PIXEL_SIZE_M)


def regularize_with_baseline(footprints: np.ndarray, tolerance_px: int = 2) -> np.ndarray:
    import geopandas
    from buildingregulariser import regularize_geodataframe

    frame = geopandas.GeoDataFrame({"footprint_id": range(len(footprints))}, geometry=footprints, crs="EPSG:3857")
    regularized = regularize_geodataframe(frame, simplify_tolerance=tolerance_px * PIXEL_SIZE_M).dissolve(
        "footprint_id"
    )
    return np.array([regularized.geometry.get(index, shapely.Polygon()) for index in range(len(footprints))])


def read_isolated_footprints(path: Path) -> np.ndarray:
    """Return the footprints translated onto a sparse grid, since the baseline does not handle shared walls."""
    buildings, _ = read_geojson(path)
    footprints = [get_largest_part(geometry) for geometry in get_geometries(buildings)]
    footprints = [footprint for footprint in footprints if footprint.area >= MIN_FOOTPRINT_AREA_M2][
        :MAX_FOOTPRINT_COUNT
    ]
    grid_positions = GRID_SPACING_M * np.column_stack(np.divmod(np.arange(len(footprints)), FOOTPRINTS_PER_COLUMN))
    # Offsets in whole metres preserve each footprint's alignment with the pixel grid.
    offsets = grid_positions - np.floor(shapely.bounds(footprints)[:, :2])
    return np.array(
        [affinity.translate(footprint, *offset) for footprint, offset in zip(footprints, offsets, strict=True)]
    )


def compute_mean_vertex_count(footprints: np.ndarray) -> float:
    # A ring's last coordinate repeats its first.
    return shapely.get_num_coordinates(footprints).mean() - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footprints", type=Path, help="GeoJSON with coordinates in metres")
    ground_truth = read_isolated_footprints(parser.parse_args().footprints)
    pixelated = np.array(list(map(pixelate_footprint, ground_truth)))
    methods: dict[str, Callable[[], np.ndarray]] = {
        "unregularized": lambda: pixelated,
        "Massing": lambda: regularize_polygons(pixelated, None, PIXEL_SIZE_M),
    }
    for tolerance_px in BASELINE_TOLERANCES_PX:
        methods[f"baseline, {tolerance_px} px"] = partial(regularize_with_baseline, pixelated, tolerance_px)
    print(f"{len(ground_truth):,} footprints with a mean of {compute_mean_vertex_count(ground_truth):.1f} vertices")
    # A warm-up call keeps the baseline's imports out of its timing.
    regularize_with_baseline(pixelated[:2])
    for name, method in methods.items():
        start_time = time.perf_counter()
        regularized = method()
        seconds = time.perf_counter() - start_time
        regularized = shapely.make_valid(regularized)
        intersection_areas = shapely.area(shapely.intersection(regularized, ground_truth))
        iou = intersection_areas / shapely.area(shapely.union(regularized, ground_truth))
        print(f"{name:20} IoU {iou.mean():.3f}  vertices {compute_mean_vertex_count(regularized):.1f}  {seconds:.2f} s")


if __name__ == "__main__":
    main()

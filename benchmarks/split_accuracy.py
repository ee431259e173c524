"""Measures how well blocks are split into houses: on simulated scans, against a cadastre, or on detached houses."""

import argparse
import time
from pathlib import Path

import numpy as np
import shapely

from ..engine.core.building import Building, get_geometries
from ..engine.core.crs import compute_ground_areas
from ..engine.core.onnx_model import OnnxModel
from ..engine.core.polygons import get_polygon_parts
from ..engine.lidar.dataset import PointCloudDataset, PointCloudOptions
from ..engine.lidar.detector import LidarDetector
from ..engine.pipeline.extraction import extract_buildings
from ..engine.pipeline.zonal_heights import measure_footprints
from ..engine.roofs.splitting import split_block
from ..engine.scoring.evaluation import score_layers
from ..engine.workflows.building_splitting import SplitResult, split_footprints, split_footprints_by_parcels
from .lidar_accuracy import read_ground_truth
from .simulated_blocks import MIN_HOUSE_AREA_M2, simulate_blocks

# The mapped area is the cadastre after a morphological closing of this radius, without holes, plus the margin.
MAPPED_CLOSING_RADIUS_M = 15
MAPPED_MARGIN_M = 1
# The extracted buildings in this range are taken to be detached houses.
DETACHED_AREA_RANGE_M2 = (50, 400)


def report_score(label: str, predicted: np.ndarray, ground_truth: np.ndarray) -> None:
    """Print the F1 at an IoU of 0.5 of the polygons, in meters, that have at least `MIN_HOUSE_AREA_M2`."""
    layers = [
        [Building(polygon, None) for polygon in polygons if polygon.area >= MIN_HOUSE_AREA_M2]
        for polygons in (predicted, ground_truth)
    ]
    metrics = score_layers(layers[0], layers[1], None).metrics
    scores = "  ".join(f"{name} {metrics[name] or 0:.3f}" for name in ("F1", "PRECISION", "RECALL"))
    print(f"{label:32} {scores}  ({len(layers[0])} predicted, {len(layers[1])} in ground truth)")


def report_simulated(path: Path, density: float, block_stride: int) -> None:
    blocks = list(simulate_blocks(path, density))[block_stride // 2 :: block_stride]
    ground_truth = np.concatenate([block.houses for block in blocks])
    start = time.process_time()
    predicted = np.concatenate([split_block(block.footprint, block.points) for block in blocks])
    print(f"{len(predicted) / (time.process_time() - start):.0f} houses per CPU second")
    report_score("not split", np.array([block.footprint for block in blocks]), ground_truth)
    report_score("split", predicted, ground_truth)


def extract_and_split(detector: LidarDetector) -> tuple[np.ndarray, SplitResult]:
    blocks = get_geometries(list(extract_buildings(detector)))
    return blocks, split_footprints(detector, blocks, measure_footprints(detector, blocks))


def report_cadastre(detector: LidarDetector, path: Path) -> None:
    """The point cloud's CRS must be in meters."""
    cadastre = get_geometries(read_ground_truth(path, detector.point_cloud.crs or ""))
    closing = shapely.union_all(shapely.buffer(cadastre, MAPPED_CLOSING_RADIUS_M))
    closing = closing.buffer(MAPPED_MARGIN_M - MAPPED_CLOSING_RADIUS_M)
    mapped_area = shapely.union_all([shapely.Polygon(part.exterior) for part in get_polygon_parts(closing)])
    blocks, result = extract_and_split(detector)
    for label, polygons in {
        "not split": blocks,
        "split": result.geometries,
        "with the cadastre as parcels": split_footprints_by_parcels(detector, blocks, cadastre).geometries,
    }.items():
        is_mapped = shapely.area(shapely.intersection(polygons, mapped_area)) >= shapely.area(polygons) / 2
        report_score(label, polygons[is_mapped], cadastre)


def report_detached(detector: LidarDetector) -> None:
    blocks, result = extract_and_split(detector)
    areas = compute_ground_areas(blocks, detector.point_cloud.crs)
    is_cut = np.bincount(result.block_indices) > 1
    is_house = (areas > DETACHED_AREA_RANGE_M2[0]) & (areas < DETACHED_AREA_RANGE_M2[1])
    for label, flags in {"houses": is_cut[is_house], "all buildings": is_cut}.items():
        print(f"{label}: {flags.sum()} of {len(flags)} are cut ({flags.mean():.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="a point cloud, or a LabelMe file to simulate a scan over")
    parser.add_argument("--cadastre", type=Path, help="without it, the buildings are taken to be detached")
    parser.add_argument("--density", type=float, default=10, help="of the simulated scan, in points per m2")
    parser.add_argument("--stride", type=int, default=1, help="use only every STRIDE-th simulated block")
    arguments = parser.parse_args()
    if arguments.input.suffix == ".json":
        report_simulated(arguments.input, arguments.density, arguments.stride)
        return
    point_cloud = PointCloudDataset.open(arguments.input, PointCloudOptions(ignore_classes=True))
    detector = LidarDetector.open(point_cloud, OnnxModel("lidar"))
    if arguments.cadastre:
        report_cadastre(detector, arguments.cadastre)
    else:
        report_detached(detector)


if __name__ == "__main__":
    main()

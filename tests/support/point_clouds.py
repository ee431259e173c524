"""Point clouds of flat-roofed boxes on level ground, with a chosen class for each box."""

import pickle
from typing import NamedTuple

import numpy as np
import shapely

from massing.engine.lidar.dataset import PointCloudDataset
from massing.engine.lidar.detector import LidarDetector
from massing.engine.pipeline.extraction import extract_buildings, run_on_threads
from massing.training.synthetic.lidar_scan import SimulatedPoints
from massing.training.synthetic.writers import NORTH, WEST
from support.scenes import load_model

GROUND_Z = 100.0
Z_NOISE_M = 0.02


class Box(NamedTuple):
    """A flat-roofed box. Coordinates are meters from the scene's top left corner, with y pointing south."""

    left: float
    top: float
    right: float
    bottom: float
    height: float
    point_class: int = 6

    @property
    def footprint(self):
        return shapely.box(WEST + self.left, NORTH - self.bottom, WEST + self.right, NORTH - self.top)


def build_points(boxes, *, width=120, depth=80, ground_class=2, density=4):
    """Return uniformly random points over `width` by `depth` meters, at `density` points per square meter."""
    rng = np.random.default_rng(0)
    point_count = width * depth * density
    x, y = rng.uniform(0, width, point_count), rng.uniform(0, depth, point_count)
    z = rng.normal(GROUND_Z, Z_NOISE_M, point_count)
    classes = np.full(point_count, ground_class)
    for box in boxes:
        is_inside = (x > box.left) & (x < box.right) & (y > box.top) & (y < box.bottom)
        z[is_inside] += box.height
        classes[is_inside] = box.point_class
    return SimulatedPoints(x, y, z, np.zeros(point_count, bool), classes)


def map_with_pickling(function, items, progress):
    return (pickle.loads(pickle.dumps(function(pickle.loads(pickle.dumps(item))))) for item in items)


def run_on_worker(detector, tiles, progress):
    """Process each tile with its own unpickled subset of `detector`, as a cluster's worker does."""
    for tile in tiles:
        yield from run_on_threads(pickle.loads(pickle.dumps(detector.create_subset([tile]))), [tile], progress)


def extract_on_simulated_cluster(path):
    detector = LidarDetector.open(PointCloudDataset.open(path), load_model("lidar"), distributed_map=map_with_pickling)
    return list(extract_buildings(detector, executor=run_on_worker))

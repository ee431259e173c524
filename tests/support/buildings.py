import json

import numpy as np
import shapely
from osgeo import ogr
from shapely import affinity

from massing.engine.core.building import Building
from massing.engine.scoring.evaluation import score_layers


def create_box(left, bottom, right, top, height=None, **attributes):
    return Building(shapely.box(left, bottom, right, top), height, attributes)


def compute_metrics(predicted, ground_truth, crs=None):
    return score_layers(predicted, ground_truth, crs).metrics


def read_layer(path):
    dataset = ogr.Open(str(path))
    buildings = []
    for feature in dataset.GetLayer(0):
        ogr_geometry = feature.GetGeometryRef()
        geometry = None if ogr_geometry is None else shapely.from_wkb(bytes(ogr_geometry.ExportToWkb()))
        attributes = feature.items()
        height = attributes.pop("height", None)
        buildings.append(Building(geometry, height, attributes))
    return buildings


def write_labelme(path, buildings, **extra_members):
    shapes = [
        {"points": list(building.geometry.exterior.coords[:-1]), "group_id": building.height} for building in buildings
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"shapes": shapes, **extra_members}))
    return path


def generate_footprint(rng, min_side=8, max_side=40):
    """Return a rotated rectangle with up to two notched corners, and a courtyard if it is large."""
    length, depth = rng.uniform(min_side, max_side, 2)
    footprint = shapely.box(0, 0, length, depth)
    notch_count = rng.integers(3)
    for x, y in [(0, 0), (length, depth)][:notch_count]:
        footprint -= shapely.box(x - length / 3, y - depth / 3, x + length / 3, y + depth / 3)
    if min(length, depth) > 0.6 * max_side:
        footprint -= shapely.box(0.4 * length, 0.4 * depth, 0.6 * length, 0.6 * depth)
    return affinity.rotate(footprint, rng.uniform(0, 180))


def generate_buildings(seed, count=20):
    """Return random buildings on a grid with eight columns and a spacing of 60 units."""
    rng = np.random.default_rng(seed)
    footprints = []
    for index in range(count):
        row, column = divmod(index, 8)
        footprints.append(affinity.translate(generate_footprint(rng), 20 + 60 * column, 20 + 60 * row))
    return [Building(footprint, round(rng.uniform(3, 90), 2)) for footprint in footprints]


def compute_overlap_area(buildings):
    footprints = [building.geometry for building in buildings]
    return shapely.area(footprints).sum() - shapely.union_all(footprints).area

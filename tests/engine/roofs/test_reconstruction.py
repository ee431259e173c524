import numpy as np
import pytest
import shapely

from massing.engine.roofs.extrusion import extrude_graph
from massing.engine.roofs.metrics import classify_roof, compute_orientations, measure_distances
from massing.engine.roofs.partition import Partition
from massing.engine.roofs.planes import UNASSIGNED, compute_slopes, segment_planes
from massing.engine.roofs.reconstruction import create_prism, reconstruct_building
from massing.engine.roofs.solid import Solid
from massing.engine.roofs.topology import build_roof_graph
from massing.engine.roofs.validation import Defect, find_defect
from support.roofs import FACE_COUNTS, House, create_random_house


def sample_surface(footprint, compute_z, *, density=10, seed=0):
    rng = np.random.default_rng(seed)
    coordinates = rng.uniform(footprint.bounds[:2], footprint.bounds[2:], (int(density * footprint.envelope.area), 2))
    x, y = coordinates[shapely.contains_xy(footprint, *coordinates.T)].T
    return np.column_stack([x, y, compute_z(x, y) + rng.normal(0, 0.02, len(x))])


def get_roof_type(solid):
    return classify_roof(solid.area_vectors[solid.roof_indices])


@pytest.mark.parametrize("has_clutter", [False, True])
@pytest.mark.parametrize("density", [3, 10])
@pytest.mark.parametrize("roof_type", FACE_COUNTS)
def test_simple_roof_has_minimal_face_count(roof_type, density, has_clutter):
    rng = np.random.default_rng(2)
    for _ in range(3):
        house = create_random_house(rng, roof_type)
        result = reconstruct_building(house.footprint, house.scan(rng, density, has_clutter=has_clutter), 0)
        assert not result.is_prism
        assert find_defect(result.solid) is None
        assert len(result.solid.faces) == FACE_COUNTS[roof_type]
        assert get_roof_type(result.solid) == roof_type
        assert result.solid.volume == pytest.approx(house.volume, rel=0.005)


def test_segmentation_leaves_vegetation_unassigned():
    house = House("gabled")
    points = house.scan(np.random.default_rng(0), 10, has_clutter=True)
    segmentation = segment_planes(points, 10)
    assert compute_slopes(segmentation.planes) == pytest.approx([35, 35], abs=0.5)
    is_clutter = np.abs(points[:, 2] - house.compute_roof_z(points[:, :2])) > 0.5
    assert (segmentation.labels[is_clutter] == UNASSIGNED).all()
    assert segmentation.is_roof[~is_clutter].mean() > 0.95


def test_face_orientations_match_roof():
    house = House("gabled", rotation_degrees=30)
    solid = reconstruct_building(house.footprint, house.scan(np.random.default_rng(0), 10), 0).solid
    slopes, aspects = compute_orientations(solid.normals[solid.roof_indices])
    assert slopes == pytest.approx([35, 35], abs=0.5)
    assert sorted(aspects) == pytest.approx([150, 330], abs=0.5)


def test_step_is_one_wall_parallel_to_footprint():
    footprint = shapely.box(0, 0, 16, 8)
    solid = reconstruct_building(footprint, sample_surface(footprint, lambda x, y: np.where(x < 10, 9, 3)), 0).solid
    assert len(solid.faces) == 8
    assert solid.volume == pytest.approx(8 * (10 * 9 + 6 * 3), rel=0.01)


def test_dormer_is_reconstructed():
    footprint = shapely.box(0, -5, 12, 5)
    points = sample_surface(footprint, lambda x, y: np.where((abs(x - 6) < 2) & (abs(y - 2.5) < 1.5), 9, 10 - abs(y)))
    result = reconstruct_building(footprint, points, 0)
    assert len(result.solid.roof_indices) == 3
    assert get_roof_type(result.solid) == "gabled"
    assert result.distances.max() < 0.3


def test_courtyard_is_a_hole_in_floor_and_roof():
    footprint = shapely.box(0, 0, 20, 20).difference(shapely.box(7, 7, 13, 13))
    solid = reconstruct_building(footprint, sample_surface(footprint, lambda x, y: 12 + 0 * x), 2).solid
    assert sorted(map(len, solid.faces)) == [1] * 8 + [2, 2]
    assert solid.volume == pytest.approx(3640, rel=0.001)


@pytest.mark.parametrize("seed", range(12))
def test_random_blocks_give_valid_solids(seed):
    """A grid of unrelated planes has crossing planes and non-manifold corners."""
    rng = np.random.default_rng(seed)
    planes = rng.uniform([-0.5, -0.5, 8], [0.5, 0.5, 11], (3, 3, 3))
    footprint = shapely.box(0, 0, 15, 15).difference(shapely.Point(15, 15).buffer(rng.uniform(1, 6)))

    def compute_z(x, y):
        a, b, c = planes[(x // 5).astype(int), (y // 5).astype(int)].T
        return a * (x % 5) + b * (y % 5) + c

    result = reconstruct_building(footprint, sample_surface(footprint, compute_z, seed=seed), 0)
    assert not result.is_prism
    assert find_defect(Solid.from_polygons(result.solid.create_polygons())) is None
    assert np.sqrt(np.mean(result.distances**2)) < 0.08


@pytest.mark.parametrize(("point_count", "noise"), [(1, 0), (7, 0), (1000, 1.5)])
def test_sparse_or_nonplanar_points_give_prism(point_count, noise):
    house = House("flat")
    points = house.scan(np.random.default_rng(0), 10, noise=noise)[:point_count]
    result = reconstruct_building(house.footprint, points, 0)
    assert result.is_prism
    assert len(result.solid.faces) == 6
    assert result.solid.vertices[:, 2].max() == pytest.approx(np.percentile(points[:, 2], 70))


def test_distances_include_walls():
    prism = create_prism(shapely.box(0, 0, 10, 10), 0, 6)
    points = np.array([[5, 5, 6.05], [5, 5, 8], [0.2, 5, 3], [5, 5, 5]])
    assert measure_distances(prism, points) == pytest.approx([0.05, 2, 0.2, 1])


def test_validation_detects_each_defect():
    box = create_prism(shapely.box(0, 0, 10, 10), 0, 6)
    assert find_defect(box) is None
    assert find_defect(Solid(box.vertices, box.faces[1:])) is Defect.NOT_CLOSED
    reversed_faces = [[ring[::-1] for ring in face] for face in box.faces]
    assert find_defect(Solid(box.vertices, reversed_faces)) is Defect.WRONG_ORIENTATION
    assert find_defect(Solid(box.vertices, reversed_faces[:1] + box.faces[1:])) is Defect.WRONG_ORIENTATION
    warped = box.vertices.copy()
    warped[warped[:, 2].argmax(), 2] += 0.1
    assert find_defect(Solid(warped, box.faces)) is Defect.NOT_PLANAR
    second_faces = [[[index + 8 for index in ring] for ring in face] for face in box.faces]
    overlapping = Solid(np.concatenate([box.vertices, box.vertices + 3]), box.faces + second_faces)
    assert find_defect(overlapping) is Defect.SELF_INTERSECTION


def test_cell_of_zero_width_leaves_no_spike():
    footprint = shapely.Polygon([(0, 0), (10, 0), (10, 5), (5, 5), (0, 5)])
    left = shapely.Polygon([(0, 0), (5, 1e-10), (5, 5), (0, 5)])
    right = shapely.Polygon([(5, 1e-10), (10, 0), (10, 5), (5, 5)])
    sliver = shapely.Polygon([(0, 0), (10, 0), (5, 1e-10)])
    planes = np.array([[0, 0, 4.0], [0, 0, 6.0]])
    graph = build_roof_graph(Partition(np.array([left, right, sliver]), np.array([0, 1, 0])), planes, footprint)
    solid = extrude_graph(graph, planes, 0)
    assert find_defect(solid) is None
    assert len(solid.faces) == 8
    assert solid.volume == pytest.approx(250)

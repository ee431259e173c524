import shapely
from qgis.core import QgsVectorLayer

from massing.engine.core.building import Building
from massing.training.synthetic.writers import NORTH, WEST


def test_regularize_keeps_z(run_algorithm, create_memory_layer, tmp_path):
    corners = [(0, 0), (10, 0.2), (20, 0), (20, 10), (0, 10)]
    polygon = shapely.Polygon([(WEST + x, NORTH + y, 42.5) for x, y in corners])
    run_algorithm(
        "regularize",
        INPUT=create_memory_layer([Building(polygon, 6.0)], geometry_type="PolygonZ"),
        OUTPUT=tmp_path / "a.gpkg",
    )
    (feature,) = QgsVectorLayer(str(tmp_path / "a.gpkg")).getFeatures()
    assert [vertex.z() for vertex in feature.geometry().vertices()] == [42.5] * 5

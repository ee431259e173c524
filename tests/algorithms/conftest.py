import gc
import os

import pytest


@pytest.fixture(scope="session")
def qgis_application(tmp_path_factory):
    os.environ["QGIS_CUSTOM_CONFIG_PATH"] = str(tmp_path_factory.mktemp("profile"))
    from qgis.core import QgsApplication

    application = QgsApplication([], True, os.environ["QGIS_CUSTOM_CONFIG_PATH"])
    application.initQgis()
    from processing.core.Processing import Processing

    import massing

    Processing.initialize()
    plugin = massing.classFactory(None)
    plugin.initProcessing()
    yield application
    plugin.unload()
    # exitQgis destroys GDAL's drivers, and closing a dataset after that crashes the interpreter.
    gc.collect()
    application.exitQgis()


@pytest.fixture
def run_algorithm(qgis_application):
    """Run `massing:<name>`. OUTPUT defaults to a temporary destination."""
    import processing

    def run(name, feedback=None, context=None, **parameters):
        parameters = {key: str(value) if isinstance(value, os.PathLike) else value for key, value in parameters.items()}
        return processing.run(
            f"massing:{name}", {"OUTPUT": "TEMPORARY_OUTPUT"} | parameters, feedback=feedback, context=context
        )

    return run


@pytest.fixture
def create_memory_layer(qgis_application):
    """Create a memory layer from buildings, with a field for the height and for each attribute."""
    from qgis.core import QgsFeature, QgsGeometry, QgsVectorLayer

    from massing.training.synthetic.writers import CRS

    def create_layer(buildings, crs=CRS, geometry_type="Polygon"):
        rows = [{"height": building.height} | building.attributes for building in buildings]
        field_types = {
            name: {str: "string", int: "integer"}.get(type(value), "double") for name, value in rows[0].items()
        }
        field_options = "".join(f"&field={name}:{field_type}" for name, field_type in field_types.items())
        layer = QgsVectorLayer(f"{geometry_type}?crs={crs}{field_options}", "buildings", "memory")
        for building, row in zip(buildings, rows, strict=True):
            feature = QgsFeature(layer.fields())
            feature.setAttributes(list(row.values()))
            if building.geometry:
                feature.setGeometry(QgsGeometry.fromWkt(building.geometry.wkt))
            layer.dataProvider().addFeature(feature)
        return layer

    return create_layer

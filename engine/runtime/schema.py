"""Public names and defaults that both the dialogs and the engine need. Importable with no dependency installed."""

# The default minimum area of a reported building.
MIN_BUILDING_AREA_M2 = 8.0
# The default floor-to-floor height.
STOREY_HEIGHT_M = 3.0

FIELD_ALIASES = {
    "height": "Height (m)",
    "area": "Area (m²)",
    "confidence": "Confidence",
    "truncated": "Cut by the edge of the data",
    "height_low": "Height, low estimate (m)",
    "height_high": "Height, high estimate (m)",
    "ground_z": "Ground elevation (m)",
    "height_eave": "Eave height (m)",
    "height_max": "Greatest height (m)",
    "storeys": "Storeys (estimated)",
    "floor_area": "Gross floor area (m², estimated)",
    "volume": "Volume (m³)",
    "block_id": "Block",
    "coverage": "Fraction of the footprint with data",
    "lod": "Level of detail",
    "roof_type": "Roof type",
    "roof_rmse": "Roof RMSE (m)",
    "slope": "Slope (°)",
    "aspect": "Aspect (° from true north)",
    "surface_area": "Surface area (m²)",
    "height_previous": "Height in the input (m)",
}
COMMON_FIELDS = ("height", "area", "confidence", "truncated")
IMAGERY_FIELDS = ("height_low", "height_high")
LIDAR_FIELDS = ("ground_z", "height_eave", "height_max")
STOREY_FIELDS = ("storeys", "floor_area", "volume")
# Colors by the upper bound of each height class in meters. Fixed, so that two results can be compared visually.
HEIGHT_COLORS = {
    4: "#fff7bc",
    7: "#fee391",
    10: "#fec44f",
    15: "#fe9929",
    25: "#ec7014",
    50: "#cc4c02",
    100: "#993404",
    9999: "#662506",
}

METRIC_LABELS = {
    "CONTEST_SCORE": "Height contest score",
    "AREA_PRECISION": "Area precision (%)",
    "AREA_RECALL": "Area recall (%)",
    "HEIGHT_RMSE": "Height RMSE, weighted by area (m)",
    "HEIGHT_RMSE_UNWEIGHTED": "Height RMSE, unweighted (m)",
    "JACCARD": "Jaccard index of the unions",
    "GISCUP_SCORE": "GIS Cup score",
    "TRUE_POSITIVES": "True positives, at IoU above 0.5",
    "FALSE_POSITIVES": "False positives",
    "FALSE_NEGATIVES": "False negatives",
    "PRECISION": "Precision",
    "RECALL": "Recall",
    "F1": "F1",
    "HEIGHT_MAE": "Height MAE of the true positives (m)",
    "HEIGHT_BIAS": "Height bias of the true positives (m)",
    "MISSING_HEIGHTS": "Predicted buildings with no height",
    "MISSING_TRUTH_HEIGHTS": "Ground truth buildings with no height",
    "F1_NADIR": "F1 up to 25° off nadir",
    "F1_OFF": "F1 between 25° and 40°",
    "F1_VOFF": "F1 at 40° or more",
    "F1_LOOK_MEAN": "Mean F1 of the look-angle bins",
}

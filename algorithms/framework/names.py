"""The names of parameters that several algorithms share. Any other name is a constant of its algorithm's class.

Scripts and saved models depend on the values, so they never change.
"""

INPUT = "INPUT"
OUTPUT = "OUTPUT"
RASTER = "RASTER"
REPORT = "REPORT"
TRUTH = "TRUTH"
FOLDER = "FOLDER"
HEIGHT_FIELD = "HEIGHT_FIELD"
STOREY_HEIGHT = "STOREY_HEIGHT"

# Imagery
IMAGE = "IMAGE"
BANDS = "BANDS"
PIXEL_SIZE = "PIXEL_SIZE"
GROUND_ELEVATION = "GROUND_ELEVATION"
DEM = "DEM"
MODEL = "MODEL"
THOROUGH = "THOROUGH"
USE_GPU = "USE_GPU"

# Point clouds
POINT_CLOUD = "POINT_CLOUD"
SURVEY_CRS = "SURVEY_CRS"
UNIT = "UNIT"
IGNORE_CLASSES = "IGNORE_CLASSES"

# Extraction
EXTENT = "EXTENT"
AREA = "AREA"
MIN_AREA = "MIN_AREA"
SCHEDULER = "SCHEDULER"

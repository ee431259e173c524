"""The suffixes of the file types that algorithms read from an input directory."""

POINT_CLOUD_SUFFIXES = (".las", ".laz", ".vpc")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".jp2", ".vrt", ".bmp", ".webp")
LABEL_SUFFIXES = (".json", ".geojson", ".csv")

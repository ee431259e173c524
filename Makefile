# QGIS=3.40 selects another QGIS version for any target.
RUN := scripts/in-env

.PHONY: demo test lint zip bench

# INPUT=file runs the demo on your own image or point cloud.
demo:
	@$(RUN) python -m massing.scripts.demo demo $(if $(INPUT),"$$INPUT") $(if $(PIXEL_SIZE),--pixel-size "$$PIXEL_SIZE")

# The algorithm tests need a separate process: exiting QGIS destroys GDAL's drivers, and with them other tests' open datasets.
test: lint
	$(RUN) python -m pytest --ignore tests/algorithms
	$(RUN) python -m pytest tests/algorithms

lint:
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy --package massing
	$(RUN) lint-imports --no-cache

zip:
	@$(RUN) python -m massing.scripts.build_zip dist

bench:
	$(RUN) python -m massing.benchmarks.speed $(if $(CLOUD),--cloud "$$CLOUD") $(if $(IMAGES),--images "$$IMAGES")

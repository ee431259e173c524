"""Lists the image files of a directory."""

from pathlib import Path

from ..runtime.errors import InputError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".jp2", ".bmp")


def list_images(directory: Path) -> list[Path]:
    """Return the images of `directory`, or else of its "images" subdirectory. Raises `InputError` if there are none."""
    paths = sorted(
        path for path in directory.glob("*") if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )
    if paths:
        return paths
    if (directory / "images").is_dir():
        return list_images(directory / "images")
    raise InputError(f"{directory.name} is not a directory with image files ({', '.join(IMAGE_SUFFIXES)}).")

"""Fine-tunes on the upper half of each scene in a directory, and validates before and after on the lower half."""

import argparse
import tempfile
from pathlib import Path

from ..engine.core.grid import Window
from ..engine.core.onnx_model import OnnxModel
from ..engine.imagery.image_directory import list_images
from ..engine.runtime.progress import Progress
from ..training.data.samples import read_labelme_sample
from ..training.finetune.runner import fine_tune
from ..training.finetune.validation import validate_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--report", type=Path)
    arguments = parser.parse_args()
    training_samples = []
    test_samples = []
    for sample in map(read_labelme_sample, list_images(arguments.directory)):
        row_count, column_count = sample.label_mask.shape
        training_samples.append(sample.crop(Window(0, 0, row_count // 2, column_count)))
        test_samples.append(sample.crop(Window(row_count // 2, 0, row_count, column_count)))
    with tempfile.TemporaryDirectory() as temporary_directory:
        base_model = OnnxModel("imagery")
        model_path = Path(temporary_directory, "model.onnx")
        before = validate_model(base_model, test_samples)
        fine_tune(
            training_samples,
            base_model,
            arguments.minutes,
            model_path,
            arguments.report,
            (),
            Progress(log=print, warn=print),
        )
        after = validate_model(OnnxModel("imagery", model_path), test_samples)
    print(f"Held-out half: {before.summary} before, {after.summary} after.")
    print(f"Relative reduction of 1 - F1: {(after.f1 - before.f1) / (1 - before.f1):.0%}")
    if before.height_mae and after.height_mae:
        print(f"Relative reduction of height MAE: {1 - after.height_mae / before.height_mae:.0%}")


if __name__ == "__main__":
    main()

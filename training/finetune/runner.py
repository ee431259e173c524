"""Fine-tunes from QGIS: prepares the samples, runs torch in another process, and keeps the best model."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...engine.core.onnx_model import OnnxModel
from ...engine.runtime.errors import CanceledError, MassingError, OutputError
from ...engine.runtime.file_io import atomic_write, write_text
from ...engine.runtime.progress import Progress
from ...engine.runtime.python_process import PythonProcess
from ...engine.runtime.transaction import get_active_transaction
from ..data.pseudo_labels import estimate_label_shift, predict_sample, replace_stale_heights, shift_labels
from ..data.samples import TrainingSample, save_sample
from .report import TrainingStep, render_training_report
from .splitting import count_buildings, split_samples
from .validation import ValidationResult, validate_model

MAX_LABEL_SHIFT_CELLS = 40
# The label shift is estimated on this many samples: those with the most buildings.
REGISTRATION_SAMPLE_COUNT = 12
MAX_WORKER_MESSAGE_LENGTH = 300
BOOTSTRAP_SCRIPT = Path(__file__).parents[2] / "engine/runtime/bootstrap.py"


class _Candidate(NamedTuple):
    minutes: float
    loss: float
    path: Path


def fine_tune(
    samples: Sequence[TrainingSample],
    initial_model: OnnxModel,
    minutes: float,
    output_path: Path,
    report_path: Path | None,
    package_directories: Sequence[str],
    progress: Progress,
) -> tuple[ValidationResult, ValidationResult]:
    """Write the best model to `output_path`, and return the validation results before and after training.

    Raises `InputError` if the labels are too few, `OutputError` if a file cannot be written, `MassingError` if the
    worker process fails, and `CanceledError` on a cancel before any candidate has improved on `initial_model`.
    """
    setup_progress = progress.subrange(0, 0)
    training, validation = split_samples(_register_labels(samples, initial_model, setup_progress))
    progress.log(
        f"Training on {count_buildings(training):,} buildings, and validating on {count_buildings(validation):,}."
    )
    baseline = validate_model(initial_model, validation, setup_progress)
    best = baseline
    steps = [TrainingStep(0, None, baseline)]
    with atomic_write(output_path) as temporary_path, tempfile.TemporaryDirectory(prefix="massing-") as directory_name:
        temporary_path.write_bytes(initial_model.path.read_bytes())
        directory = Path(directory_name)
        _write_training_samples(training, initial_model, directory, setup_progress)
        try:
            for candidate in _run_worker(directory, initial_model.path, minutes, package_directories, progress):
                model = OnnxModel("imagery", candidate.path)
                result = validate_model(model, validation, Progress(is_canceled=progress.is_canceled))
                steps.append(TrainingStep(candidate.minutes, candidate.loss, result))
                is_best = result.compute_gain(baseline) > best.compute_gain(baseline)
                progress.log(f"After {candidate.minutes:.1f} min: {result.summary}{' (new best)' if is_best else ''}.")
                if is_best:
                    best = result
                    temporary_path.write_bytes(candidate.path.read_bytes())
                candidate.path.unlink()
        except CanceledError:
            if best is baseline:
                raise
            progress.log(f"Canceled: the best model so far is kept, as {output_path}.")
    if best is baseline:
        progress.warn("Training did not improve the validation metrics, so the output is a copy of the initial model.")
    if report_path:
        _write_report(render_training_report(output_path.name, steps, best, validation), report_path, output_path)
    return baseline, best


def _register_labels(samples: Sequence[TrainingSample], model: OnnxModel, progress: Progress) -> list[TrainingSample]:
    """Translate the labels of all samples by the one shift that aligns them with the model's predictions."""
    densest_samples = sorted(samples, key=lambda sample: -sample.building_count)[:REGISTRATION_SAMPLE_COUNT]
    predictions = ((sample, predict_sample(sample, model)) for sample in progress.track(densest_samples))
    row_shift, column_shift = estimate_label_shift(predictions, MAX_LABEL_SHIFT_CELLS)
    if row_shift or column_shift:
        progress.log(
            f"The labels are moved {column_shift * model.cell_size:g} m right and "
            f"{row_shift * model.cell_size:g} m down, to align them with the image."
        )
    return [shift_labels(sample, (row_shift, column_shift)) for sample in samples]


def _write_training_samples(
    samples: Sequence[TrainingSample], model: OnnxModel, directory: Path, progress: Progress
) -> None:
    """Save the samples for the worker, with the model's heights in place of missing and stale ones."""
    predictions = ((sample, predict_sample(sample, model)) for sample in progress.track(samples))
    corrected_samples, stale_count = replace_stale_heights(predictions)
    if stale_count:
        progress.log(f"The heights of {stale_count:,} labels are ignored: the image shows far taller buildings there.")
    for index, sample in enumerate(corrected_samples):
        save_sample(sample, directory / f"{index}.npz")


def _write_report(html: str, report_path: Path, model_path: Path) -> None:
    try:
        write_text(report_path, html)
    except OutputError as error:
        # A report that cannot be written must not roll back the trained model.
        if transaction := get_active_transaction():
            transaction.commit()
        raise OutputError(f"{error} The model is saved as {model_path}.") from error


def _run_worker(
    directory: Path, initial_model_path: Path, minutes: float, package_directories: Sequence[str], progress: Progress
) -> Iterator[_Candidate]:
    """Run `worker` in a child process on the samples in `directory`, and yield the models that it writes there."""
    error_message = "the process was killed, possibly for lack of memory"
    arguments = [
        str(BOOTSTRAP_SCRIPT),
        "training.finetune.worker",
        str(directory),
        str(initial_model_path),
        str(minutes),
    ]
    with PythonProcess(arguments, package_directories) as process:
        for line in process.read_lines(progress.check_canceled):
            if not line.startswith('{"minutes"'):
                error_message = line or error_message
                continue
            status = json.loads(line)
            progress.update(min(status["minutes"] / minutes, 1))
            if status["model"]:
                yield _Candidate(status["minutes"], status["loss"], directory / status["model"])
        if not process.succeeded:
            raise MassingError(
                f"Training failed, and no model was written: {error_message[:MAX_WORKER_MESSAGE_LENGTH]}"
            )

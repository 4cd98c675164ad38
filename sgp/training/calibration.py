"""The last step of training: the best checkpoint gets the calibration and the thresholds of its final graphs."""

from dataclasses import replace

from sgp.data.store import Store
from sgp.graph import Task
from sgp.models.detectors.selection import DetectorSettings
from sgp.models.network import SceneGraphNet
from sgp.runs.calibration import calibrate
from sgp.runs.detectors import attach_detector
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime


def calibrated(run: Run, net: SceneGraphNet, store: Store, runtime: Runtime) -> tuple[Run, dict[str, float]]:
    """The run with its calibration, and its final graphs' val metrics. `net` is left at the best checkpoint."""
    run.load("best", net)
    if Task.SGDET in run.tasks:
        attach_detector(net, DetectorSettings(), run.record, runtime)
    calibration, metrics = calibrate(net, store, run.tasks, runtime)
    return replace(run, record=replace(run.record, calibration=calibration)), metrics

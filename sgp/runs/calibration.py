"""A run's calibration: choosing it on val, and which one serves a prediction."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from sgp.batch import Batch
from sgp.data.store import Store
from sgp.evaluation.calibration import fit_calibration, one_node_per_object
from sgp.evaluation.evaluator import Evaluator
from sgp.evaluation.final_graph import Calibration
from sgp.evaluation.matching import Matcher
from sgp.evaluation.metrics.f1 import F1
from sgp.evaluation.ranking import Ranking, rank
from sgp.graph import Task
from sgp.models.detectors.selection import DetectorSettings
from sgp.models.network import SceneGraphNet
from sgp.runs.own_words import RunInOwnWords
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.runs.scoring import map_batches
from sgp.runs.split_inputs import SplitInputs

log = logging.getLogger(__name__)

# On raw scores, where nothing was chosen on val. Without annotations to tell, only near-equal boxes are one object.
GIVEN_BOXES = Calibration(min_score=0.1)
DETECTED_BOXES = Calibration(min_score=0.06, min_node_score=0.25, max_overlap=0.85)  # chosen for OWL-ViT on photographs
OWN_LABELS = Calibration(min_score=0.03, min_node_score=0.2)  # no prior lifts their detected boxes' scores


def calibrate(
    net: SceneGraphNet, store: Store, tasks: Sequence[Task], runtime: Runtime
) -> tuple[dict[Task, Calibration], dict[str, float]]:
    """One pass over val. Gives the calibrations, and their metrics there as TASK/METRIC. Every process must call this.

    For SGDet, the network must have its detector attached.
    """
    val, inputs = store.split("val"), SplitInputs(net.eval(), store, "val", runtime)
    train = store.splits.get("train", val)

    def ranked(batch: Batch) -> Ranking:
        return rank(*net(batch))

    def fit() -> tuple[Calibration, dict[str, float]]:
        calibration = fit_calibration(batches, task, train)
        if net.relation_model is None:  # a detector's relations are only the predicates' frequencies
            calibration = calibration.with_min_score(1)
        evaluator = Evaluator(val, task, metrics=[F1], calibration=calibration)
        for batch in batches:
            evaluator.add(batch.images, batch.ranking)
        return calibration, evaluator.result().metrics

    calibrations, metrics = {}, dict[str, float]()
    for task in tasks:
        loader = inputs.detecting_loader() if task == Task.SGDET else inputs.loader()
        rankings = map_batches(ranked, loader, task, runtime, 4 * runtime.extraction_batch, title="calibration")
        batches = [Matcher(val, images, ranking) for images, ranking in rankings]
        calibrations[task], found = runtime.on_main(fit)
        metrics |= {f"{task}/{name}": value for name, value in found.items()}
        scores = ", ".join(f"{name} {found[name]:.1f}" for name in ("F1", "node-F1") if name in found)
        log.info("The final graph in %s, chosen on val: min_score=%g (%s)", task, calibrations[task].min_score, scores)
    if Task.SGDET not in tasks:  # any run can be given a detector
        calibrations[Task.SGDET] = _uncalibrated(runtime.on_main(lambda: one_node_per_object(train)))
    return calibrations, metrics


def is_calibrated(run: Run, task: Task) -> bool:
    return task in run.record.calibration and run.record.calibration[task].edges is not None


def calibration_of(run: Run, task: Task, detector: DetectorSettings, *, debiased: bool = False) -> Calibration:
    """The run's own, or else default thresholds. The log says if the scores will not be calibrated."""
    same_scores = detector.source is None and detector.relabel in (None, bool(run.record.detector.relabel))
    own_words, own_labels = isinstance(run, RunInOwnWords), isinstance(run, RunInOwnWords) and run.stand_ins is not None
    stored, usual = run.record.calibration.get(task), task != Task.SGDET or (same_scores and not own_labels)
    if stored and is_calibrated(run, task) and usual:
        if debiased or run.which != "best":
            log.warning("The final graph's scores were calibrated for best.pt, without debias= or tde=")
        if own_words:
            log.warning("The final graph's scores were calibrated for the run's own words, so they are rough")
        return stored
    detected = _uncalibrated(stored or DETECTED_BOXES, OWN_LABELS if own_labels else DETECTED_BOXES)
    default = detected if task == Task.SGDET else GIVEN_BOXES
    can_choose = usual and not own_words and run.record.finished and (task in run.tasks or run.record.network.backbone)
    advice = f" To choose them: sgp eval checkpoint={run.path} task={task} split=val" if can_choose else ""
    log.log(
        logging.WARNING if advice else logging.INFO,
        "No thresholds were chosen for %s, so the final graph has raw scores, by default from min_score=%g.%s",
        *(task if usual else "these labels" if own_labels else "this detector", default.min_score, advice),
    )
    return default


def _uncalibrated(known: Calibration, thresholds: Calibration = DETECTED_BOXES) -> Calibration:
    return replace(thresholds, max_overlap=known.max_overlap, overlapping=known.overlapping)

"""`jaxsct info`: what a model file says of itself."""

import os

from jaxsct.io.models import model_digest, read_model
from jaxsct.sct.acquisition import Acquisition
from jaxsct.sct.methods.gated import GatedNetwork
from jaxsct.sct.network.resnet import ResNet
from jaxsct.sct.protocol import summary
from jaxsct.sct.record import Record


def describe_model(path: str | os.PathLike[str]) -> dict[str, str]:
    """A line of text on each topic: the model's method, training cohort, preparation, scores and digest."""
    model = read_model(path)
    lines = {
        "Method": model.settings.label,
        "Settings": ", ".join(f"{name}={value}" for name, value in model.settings.summary().items()),
        "Patients": str(model.patients),
        "Channels": ", ".join(model.channels),
        "Tube voltage": "not known, or not the same for all" if model.kvp is None else f"{model.kvp:g} kVp",
    }
    if isinstance(model.estimator, GatedNetwork):
        trunk, count = model.estimator.network.trunk, len(model.estimator.networks)
        origin = trunk.origin if isinstance(trunk, ResNet) else "nothing"
        lines["Networks"] = f"{count}, started from {origin}"
    if protocols := [summary(each) or "not known" for each in model.acquisition.protocols]:
        lines["Protocol"] = "\n".join(map(": ".join, zip(model.channels, protocols, strict=True)))
    if model.record is None:
        lines["Fitted by"] = "jaxsct 0.2 or earlier, which recorded neither the preparation nor any scores"
    else:
        lines |= _preparation(model.acquisition) | _training(model.record)
        if rejected := model.record.rejected:
            lines["Patients"] += f", and {rejected} more whose CT did not fit their MR and was left out"
    return lines | {"Digest": model_digest(model)}


def _preparation(acquisition: Acquisition) -> dict[str, str]:
    ranges = (
        (f"{least:.3g}", f"{most:.3g}") for least, _, most in zip(*acquisition.voxel_mm, strict=True) if most
    )
    return {
        "Voxels": " x ".join(" to ".join(dict.fromkeys(ends)) for ends in ranges) + " mm",
        "Tilt": f"up to {acquisition.tilt_degrees:.0f}° from the scanner's axes",
        "Bias field": "corrected by N4" if acquisition.bias_corrected else "not corrected by jaxsct",
    }


def _training(record: Record) -> dict[str, str]:
    mae, mean_error, bone_mae, dice = record.scores
    patients = f"{record.scored_patients} patient{'s' * (record.scored_patients > 1)}"
    whose = (
        "left out of training until then" if record.left_out else "whom it was trained on, which flatters it"
    )
    curve = ", ".join(f"{error:.1f} HU at step {step}" for step, error in record.curve)
    known = {"Held-out MAE": curve, "Adapted from": record.parent}
    return {
        "Volumes": ", ".join(
            f"{name} {least:.0f} to {most:.0f} ml" for name, (least, _, most) in record.tissue_ml.items()
        ),
        "Scored on": f"{patients} {whose}",
        "Scores": f"MAE {mae:.1f} HU, bias {mean_error:z.1f} HU, bone MAE {bone_mae:.0f} HU, Dice {dice:.2f}",
        "Fitted by": f"jaxsct {record.version}",
    } | {topic: line for topic, line in known.items() if line}

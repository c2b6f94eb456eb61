"""Doses, plans and structure sets as a planning system saves them."""

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from benchmarks.gamma import beams
from tests.io.scanner import item

DOSE = beams(14, 3)[:, :12, :10]
AFFINE = np.array([[-3, 0, 0, 10], [0, -2, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1.0]])


def _new(modality, kind, implicit=True, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = (
        uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    )
    dataset.update({"Modality": modality, "SOPClassUID": kind, "SOPInstanceUID": "1.9", **tags})
    return dataset


def _saved(path, dataset):
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def _references(numbers, brachy):
    kind = "BrachyApplicationSetup" if brachy else "Beam"
    return {f"Referenced{kind}Sequence": [item(**{f"Referenced{kind}Number": each})[0] for each in numbers]}


def save_dose(path, dose=DOSE, kind="PLAN", beams=(), group=1, **changes):
    """A change to None removes the attribute."""
    image = _new("RTDOSE", uid.RTDoseStorage, DoseUnits="GY", DoseType="PHYSICAL", DoseSummationType=kind)
    image.set_pixel_data(np.rint(1000 * dose.T).astype(np.uint16), "MONOCHROME2", 16)
    image.DoseGridScaling, image.FrameOfReferenceUID = 0.001, "1.2"
    image.ImagePositionPatient, image.PixelSpacing = [-10, -20, 30], [2, 3]
    image.ImageOrientationPatient, image.GridFrameOffsetVector = [1, 0, 0, 0, 1, 0], list(range(0, 40, 4))
    groups = item(ReferencedFractionGroupNumber=group, **_references(beams, "BRACHY" in kind))
    image.ReferencedRTPlanSequence = item(
        ReferencedSOPInstanceUID="1.9", ReferencedFractionGroupSequence=groups
    )
    image.update(changes)
    for keyword in (keyword for keyword, value in changes.items() if value is None):
        del image[keyword]
    return _saved(path, image)


def save_plan(path, groups, brachy=False, sequence="BeamSequence"):
    """`groups` lists the beams of each fraction group. The first also gets a set-up field, number 9."""
    plan = _new("RTPLAN", uid.RTPlanStorage, RTPlanLabel="Head <1>", FractionGroupSequence=[])
    for group, numbers in groups.items():
        numbers = [*numbers, 9] if group == 1 and not brachy else numbers
        plan.FractionGroupSequence += item(FractionGroupNumber=group, **_references(numbers, brachy))
    fields = [item(BeamNumber=each, BeamName=f"Field {each}")[0] for each in range(1, 9)]
    plan.update({} if brachy else {sequence: fields + item(BeamNumber=9, TreatmentDeliveryType="SETUP")})
    return _saved(path, plan)


def save_structures(path, drawn, images=0, implicit=True, **tags):
    """`drawn` has, for each name, a list of points in LPS, their geometric type, and further attributes."""
    dataset = _new(
        "RTSTRUCT", uid.RTStructureSetStorage, implicit, StructureSetROISequence=[], ROIContourSequence=[]
    )
    series = item(
        ContourImageSequence=[item(ReferencedSOPInstanceUID=f"1.{each}")[0] for each in range(images)]
    )
    study = item(RTReferencedSeriesSequence=series)
    dataset.ReferencedFrameOfReferenceSequence = item(
        FrameOfReferenceUID="1.2", RTReferencedStudySequence=study
    )
    for number, (name, contours) in enumerate(drawn.items()):
        items = [
            item(ContourData=np.ravel(points).tolist(), ContourGeometricType=kind, **more)[0]
            for points, kind, more in contours
        ]
        dataset.StructureSetROISequence += item(
            ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID="1.2"
        )
        dataset.ROIContourSequence += item(ReferencedROINumber=number, ContourSequence=items, **tags)
    return _saved(path, dataset)

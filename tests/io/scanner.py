"""Saves volumes as scanners and other programs do, without any of jaxsct's writers."""

from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from nibabel.orientations import apply_orientation, inv_ornt_aff
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.spatial.transform import Rotation

FLIP_XY = np.diag([-1.0, -1, 1, 1])
AXIAL = np.array([[-1.5, 0, 0, 20], [0, -2, 0, 31], [0, 0, 3, -14], [0, 0, 0, 1.0]])


def rigid(degrees, shift=(0, 0, 0), centre=(0, 0, 0)):
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    motion[:3, 3] = np.add(centre, shift) - motion[:3, :3] @ centre
    return motion


OBLIQUE = rigid([12, -17, 25]) @ AXIAL


def positions(shape, affine):
    return np.moveaxis(np.indices(shape[:3]), 0, -1) @ affine[:3, :3].T + affine[:3, 3]


def turned(data, affine, order=(2, 0, 1), signs=(1, -1, -1)):
    """The same volume, stored along other axes."""
    orientation = np.column_stack([order, signs])
    return apply_orientation(data, orientation), affine @ inv_ornt_aff(orientation, data.shape)


def save_nifti(path, data, affine=AXIAL, kind=nib.Nifti1Image):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(kind(data, affine, dtype=data.dtype), path)
    return path


def save_itk(path, data, affine=AXIAL, *, compress=True, vector=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    lps, spacing = FLIP_XY @ affine, np.linalg.norm(affine[:3, :3], axis=0)

    def image(values):
        each = sitk.GetImageFromArray(values.T)
        each.SetSpacing(spacing)
        each.SetOrigin(lps[:3, 3])
        each.SetDirection((lps[:3, :3] / spacing).ravel())
        return each

    join = sitk.Compose if vector else sitk.JoinSeries
    whole = image(data) if data.ndim == 3 else join([image(each) for each in np.moveaxis(data, 3, 0)])
    sitk.WriteImage(whole, path, compress)
    return path


def itk_affine(matrix):
    lps = FLIP_XY @ matrix @ FLIP_XY
    return sitk.AffineTransform(lps[:3, :3].ravel(), lps[:3, 3])


def _decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def _image(shape, modality, tags):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.SOPClassUID = uid.CTImageStorage if modality == "CT" else uid.MRImageStorage
    image.SOPInstanceUID, image.Modality, image.ImageType = (
        uid.generate_uid(),
        modality,
        ["ORIGINAL", "PRIMARY"],
    )
    image.PatientName, image.PatientID, image.PatientPosition = "Doe^Jane", "4711", "HFS"
    image.StudyInstanceUID, image.FrameOfReferenceUID = "1.2.3.4", "1.2.3.5"
    image.Columns, image.Rows = shape[:2]
    image.SamplesPerPixel, image.PhotometricInterpretation = 1, "MONOCHROME2"
    image.BitsAllocated, image.BitsStored, image.HighBit, image.PixelRepresentation = 16, 16, 15, 0
    image.update(tags)
    return image


def _frames(data, affine):
    """The attributes and pixels of each slice and echo, shuffled."""
    data, lps = data.reshape(*data.shape[:3], -1), FLIP_XY @ affine
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    indices = list(np.ndindex(data.shape[2:]))
    for k, echo in np.random.default_rng(0).permutation(indices):
        attributes = {
            "ImagePositionPatient": _decimals(lps[:3] @ [0, 0, k, 1]),
            "ImageOrientationPatient": _decimals((lps[:3, :2] / spacing[:2]).T),
            "PixelSpacing": _decimals(spacing[1::-1]),
            "SliceThickness": _decimals(spacing[2]),
        }
        yield k, echo, attributes, data[:, :, k, echo].T


def save_series(folder, data, affine=AXIAL, modality="MR", *, prefix="IM", compress=False, **tags):
    """One file for each slice and echo, without a suffix. Returns them by (slice, echo)."""
    folder.mkdir(parents=True, exist_ok=True)
    intercept, files = -1024 if modality == "CT" else 0, {}
    tags = {"SeriesInstanceUID": uid.generate_uid(), "RescaleIntercept": intercept, "RescaleSlope": 1, **tags}
    for number, (k, echo, attributes, pixels) in enumerate(_frames(data, affine)):
        own = {"InstanceNumber": number, "EchoTime": 5 + 7 * int(echo)}
        image = _image(data.shape, modality, attributes | own | tags)
        image.PixelData = (pixels - intercept).astype("<u2").tobytes()
        if compress:
            image.compress(uid.RLELossless)
        files[k, echo] = folder / f"{prefix}{number}"
        image.save_as(files[k, echo], enforce_file_format=True)
    return files


def item(**values):
    """A sequence of one item."""
    group = Dataset()
    group.update(values)
    return [group]


def save_enhanced(path, data, affine=AXIAL, *, compress=False, describe=None, **tags):
    """All slices and echoes in one MR file, each frame with an intercept of its own.

    `describe(group, echo)` may change each frame's functional groups.
    """
    path.parent.mkdir(parents=True, exist_ok=True)

    image = _image(data.shape, "MR", {"SeriesInstanceUID": uid.generate_uid(), **tags})
    image.SOPClassUID, image.PerFrameFunctionalGroupsSequence, stored = uid.EnhancedMRImageStorage, [], []
    for number, (_, echo, attributes, pixels) in enumerate(_frames(data, affine)):
        image.PerFrameFunctionalGroupsSequence += item(
            PlanePositionSequence=item(ImagePositionPatient=attributes["ImagePositionPatient"]),
            MREchoSequence=item(EffectiveEchoTime=5.0 + 7 * int(echo)),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-number),
        )
        if describe:
            describe(image.PerFrameFunctionalGroupsSequence[-1], int(echo))
        stored.append(pixels + number)
    image.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=attributes["ImageOrientationPatient"]),
        PixelMeasuresSequence=item(PixelSpacing=attributes["PixelSpacing"]),
    )
    image.NumberOfFrames, image.PixelData = len(stored), np.array(stored).astype("<u2").tobytes()
    if compress:
        image.compress(uid.RLELossless)
    image.save_as(path, enforce_file_format=True)
    return path


def small_patient(shape=(12, 10, 8), seed=0):
    """Two echoes, a CT and a mask: random values in a box of body, with air around it."""
    random = np.random.default_rng(seed)
    mask = np.zeros(shape, np.uint8)
    mask[2:-2, 2:-2, 1:-1] = 1
    mr = (random.integers(100, 900, (*shape, 2)) * mask[..., None]).astype(np.int16)
    ct = np.where(mask, random.choice([-100, 20, 40, 60, 700], shape), -1000).astype(np.int16)
    return mr, ct, mask


def save_patient(folder: Path, seed=0, save=save_nifti, suffix=".nii.gz", **replaced):
    """`small_patient` as mr_e1, mr_e2, ct and mask. A volume may be replaced, or left out with None."""
    mr, ct, mask = small_patient(seed=seed)
    for name, volume in (
        {"mr_e1": mr[..., 0], "mr_e2": mr[..., 1], "ct": ct, "mask": mask} | replaced
    ).items():
        if volume is not None:
            save(folder / (name + suffix), *(volume if isinstance(volume, tuple) else (volume,)))
    return folder

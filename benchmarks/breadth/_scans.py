"""Simulated scans, and the peers that read, write, register and score them."""

from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from jaxsct.io import Volume, read_volume
from jaxsct.io.formats.dicom import frames
from jaxsct.sct import Patient, SyntheticCT, simulate_patient
from jaxsct.sct.phantom import FIELD_OF_VIEW_MM
from jaxsct.volumes.grids import RAS_TO_LPS


def simulated_ct(shape: tuple[int, ...]) -> Volume:
    """With noise in every voxel, the air's included, so that it packs no better than a scanner's."""
    head = simulate_patient(0, size=64).ct
    hu = head.T[np.ix_(*(np.arange(side) * 64 // side for side in shape[::-1]))]
    hu += 10 * np.random.default_rng(0).standard_normal(hu.shape, np.float32)
    affine = RAS_TO_LPS @ np.diag([*np.divide(FIELD_OF_VIEW_MM, shape), 1])
    return Volume(hu.round().astype(np.int16).T, affine, kvp=120)


def itk_image(volume: Volume) -> sitk.Image:
    image, affine = sitk.GetImageFromArray(volume.data.T), RAS_TO_LPS @ volume.affine
    image.SetSpacing(volume.grid.spacing)
    image.SetOrigin(affine[:3, 3])
    image.SetDirection((affine[:3, :3] / volume.grid.spacing).ravel())
    return image


def itk_write_series(folder: Path, image: sitk.Image, compressor: str = "") -> None:
    """A slice at a time, with only the tags that place it."""
    folder.mkdir(exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetUseCompression(bool(compressor))
    writer.SetCompressor(compressor)
    for index in range(image.GetDepth()):
        plane, corner = image[:, :, index], image.TransformIndexToPhysicalPoint((0, 0, index))
        tags = {"0008|0060": "CT", "0020|000d": "1.2", "0020|000e": "1.3", "0008|0018": f"1.4.{index + 1}"}
        tags |= {"0020|0032": "\\".join(map(str, corner)), "0020|0037": "1\\0\\0\\0\\1\\0"}
        for tag, value in tags.items():
            plane.SetMetaData(tag, value)
        writer.SetFileName(folder / f"{index}.dcm")
        writer.Execute(plane)


def peer_read(path: Path) -> np.ndarray:
    if path.suffix == ".gz":
        return np.asarray(nib.Nifti1Image.from_filename(path).dataobj)
    source = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else path
    return sitk.GetArrayFromImage(sitk.ReadImage(source)).T


def first_read(path: Path) -> np.ndarray:
    frames._file_frames.cache_clear()
    return read_volume(path).data


def itk_registration(limb: Patient, ct: Volume) -> np.ndarray:
    """Mattes's mutual information on three levels, from the headers' pose, within the true body mask."""
    assert limb.mask is not None
    mr = Volume(limb.mr[..., 0], limb.affine)
    transform = sitk.Euler3DTransform((RAS_TO_LPS[:3, :3] @ mr.grid.centre).tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50)
    method.SetMetricFixedMask(itk_image(Volume(limb.mask.astype(np.uint8), limb.affine)))
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentagePerLevel([0.5, 0.15, 0.04], 1)
    method.SetInterpolator(sitk.sitkLinear)
    method.MetricUseFixedImageGradientFilterOff()
    method.MetricUseMovingImageGradientFilterOff()
    method.SetOptimizerAsRegularStepGradientDescent(1, 0.02, 60, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScales([50**2] * 3 + [1] * 3)  # from physical shifts, the search leaves the limb
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([3, 2, 0])
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(itk_image(mr), itk_image(ct))
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0, 0, 0))
    return RAS_TO_LPS @ np.linalg.inv(pose) @ RAS_TO_LPS


def imitate_prediction(patient: Patient) -> SyntheticCT:
    """A blurred CT with noise. The time and size of scoring do not depend on where an sCT came from."""
    assert patient.ct is not None and patient.mask is not None
    noise = np.random.default_rng(0).standard_normal((2, *patient.ct.shape), np.float32)
    blurred = ndimage.gaussian_filter(patient.ct, 1)
    estimate = np.where(patient.mask, blurred + 30 * noise[0], -1000)
    sd = np.where(patient.mask, np.abs(blurred - patient.ct + 30 * noise[1]) + 10, 0)
    return SyntheticCT(patient.name, patient.affine, estimate, sd, estimate - 1.64 * sd, estimate + 1.64 * sd)


def scikit_image_scores(synthetic: SyntheticCT, patient: Patient) -> dict[str, float]:
    """MAE, PSNR and SSIM alone, in float32: scikit-image has no MS-SSIM."""
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    truth, estimate, mask = patient.ct, synthetic.estimate, patient.mask
    assert truth is not None and mask is not None
    x, y = (np.where(mask, image.clip(-1024, 3071) + 1024, 0) for image in (truth, estimate))
    whole = (slice(3, -3),) * 3
    return {
        "mae": np.abs(estimate - truth)[mask].mean(),
        "psnr": peak_signal_noise_ratio(x[mask], y[mask], data_range=4095),
        "ssim": structural_similarity(x, y, data_range=4095, full=True)[1][whole][mask[whole]].mean(),
    }

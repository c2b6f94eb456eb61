import numpy as np
import scipy.ndimage
from PIL import Image

from jaxsct import inverse as inv
from jaxsct.io.formats.arrays import write_array


def prepare(folder):
    image, maps = inv.shepp_logan(32), np.moveaxis(inv.coil_maps((32, 32), 2), 0, -1)
    kspace = np.fft.fftshift(
        np.fft.fft2(np.fft.ifftshift(maps * image[..., None], (0, 1)), axes=(0, 1)), (0, 1)
    )
    write_array(folder / "kspace.cfl", kspace[:, :, None])
    write_array(folder / "sens.cfl", maps[:, :, None])
    Image.fromarray(np.uint8(255 * scipy.ndimage.convolve(image, inv.disk_psf(7)))).save(
        folder / "blurred.png"
    )

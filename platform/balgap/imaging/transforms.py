"""Resizing of images."""

from balgap.structures import Image


def resize(image: Image, width: int, height: int) -> Image:
    """Return a new image of `width` x `height` pixels, resampled without aliasing."""
    import cv2

    # Area averaging is several times slower, and bilinear interpolation reads every pixel up to a factor of about 1.5.
    needs_antialiasing = 1.5 * width < image.shape[1] or 1.5 * height < image.shape[0]
    interpolation = cv2.INTER_AREA if needs_antialiasing else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def scale(image: Image, factor: float) -> Image:
    """Return a new image whose width and height are multiplied by `factor`, rounded to at least 1 pixel."""
    width = max(1, round(image.shape[1] * factor))
    height = max(1, round(image.shape[0] * factor))
    return resize(image, width, height)


def shrink(image: Image, longest: int) -> Image:
    """Return a copy downscaled so that its longer side is `longest` pixels, or `image` itself if it is no larger."""
    factor = longest / max(image.shape[:2])
    return scale(image, factor) if factor < 1 else image

"""Laying one thumbnail over another, for many pairs at once."""

from functools import cache

import numpy as np

DAMPING = 1e-2


@cache
def _points(side: int) -> np.ndarray:
    """[3, pixel]: x, y and 1, with x and y from -1 to 1."""
    centres = (np.arange(side) + 0.5) * 2 / side - 1
    return np.stack([*np.meshgrid(centres, centres), np.ones((side, side))]).reshape(3, -1).astype(np.float32)


@cache
def gaussian(side: int, sigma: float) -> np.ndarray:
    """[side, side]: the matrix that blurs one axis by `sigma` pixels."""
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(side), np.arange(side)) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # Subnormal numbers are slow.
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def blurred(images: np.ndarray, sigma: float) -> np.ndarray:
    """[image, y, x] under a Gaussian of `sigma` pixels."""
    weights = gaussian(side := images.shape[-1], sigma)
    return weights @ (images.reshape(-1, side) @ weights.T).reshape(images.shape)


def warped(sources: np.ndarray, transforms: np.ndarray, bicubic: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """[pair, y, x] twice: the sources as the transforms show them, and whether each pixel lies inside its source.

    Args:
        sources: [pair, y, x], with fewer than 32,767 rows in all, which is OpenCV's limit.
        transforms: [pair, 3, 3], from a point of the result to a point of the source.
        bicubic: Slower than bilinear, and keeps more of the finest detail.
    """
    import cv2

    count, side = sources.shape[:2]
    middle = (side - 1) / 2
    x, y = ((transforms[:, axis] * (side / 2)) @ _points(side) for axis in (0, 1))
    inside = np.maximum(np.abs(x), np.abs(y)) <= middle + 0.25
    x, y = x.clip(-middle, middle, out=x), y.clip(-middle, middle, out=y)
    x += middle
    y += np.arange(count, dtype=np.float32)[:, None] * side + middle
    interpolation = cv2.INTER_CUBIC if bicubic else cv2.INTER_LINEAR
    found = cv2.remap(sources.reshape(-1, side), x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)
    return found.reshape(sources.shape), inside.reshape(sources.shape)


def refined(images: np.ndarray, sources: np.ndarray, transforms: np.ndarray, rounds: int) -> np.ndarray:
    """[pair, 3, 3]: affine transforms that fit better, by inverse compositional Lucas-Kanade.

    Args:
        images: [pair, y, x], band-passed and of like contrast.
        sources: The same of the images that are laid over them.
        transforms: [pair, 3, 3], from a point of the image to about the same point of the source.
        rounds: How many steps to take.
    """
    count, side = images.shape[:2]
    points = _points(side)
    products = (points[:, None] * points).reshape(9, -1).T
    slope = np.asarray(np.gradient(np.eye(side, dtype=np.float32), 2 / side, axis=0))
    shown, inside = warped(sources, transforms)
    across = ((images.reshape(-1, side) @ slope.T).reshape(images.shape) * inside).reshape(count, -1)
    down = ((slope @ images) * inside).reshape(count, -1)
    xx, xy, yy = (((a * b) @ products).reshape(-1, 3, 3) for a, b in ((across, across), (across, down), (down, down)))
    hessian = np.block([[xx, xy], [xy, yy]])
    damping = DAMPING * np.trace(hessian, axis1=1, axis2=2) / 6 + 1e-3
    inverse = np.linalg.inv(hessian + damping[:, None, None] * np.eye(6, dtype=np.float32))
    transforms = transforms.copy()
    for done in range(rounds):
        error = ((warped(sources, transforms)[0] if done else shown) - images).reshape(count, -1)
        gradient = np.hstack([(across * error) @ points.T, (down * error) @ points.T])
        step = (inverse @ gradient[..., None]).reshape(-1, 2, 3).clip(-0.1, 0.1)
        transforms[:, :2] -= transforms[:, :2, :2] @ step
    return transforms

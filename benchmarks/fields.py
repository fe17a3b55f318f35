"""The noisy field that the benchmarks of compression share. It needs only NumPy."""

import numpy as np

CHUNKS = (16, 128, 128)


def field(depth=512, rounded=True):
    """A smooth surface plus unit noise, rounded to 1/16."""
    z, y, x = (axis.astype("f4") for axis in np.ogrid[:depth, :512, :512])
    values = np.random.default_rng(0).standard_normal((depth, 512, 512), "f4")
    values += 280 + 10 * np.sin(x / 80) * np.cos(y / 60) + 5 * np.sin(z / 40)
    return np.round(values * 16) / 16 if rounded else values


def masked_field():
    """A smooth sea of full precision, where three tenths are land and hold a fill value."""
    z, y, x = (axis.astype("f4") for axis in np.ogrid[:512, :512, :512])
    values = 0.01 * np.random.default_rng(0).standard_normal((512, 512, 512), "f4")
    values += 15 + 10 * np.sin(x / 80) * np.cos(y / 60) + 5 * np.sin(z / 40)
    return np.where(
        np.sin(x / 37 + np.sin(y / 11)) * np.cos(y / 53) > 0.25, np.float32(1e20), values
    )

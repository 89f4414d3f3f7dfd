"""The edge detectors and the enhancer against OpenCV and scikit-image."""

from functools import partial

import cv2
import numpy as np
from skimage import data, feature

from benchmarks.timing import header, row, seconds, show
from cnnsim import edges


def photograph(size):
    """The cameraman, tiled to `size` squared, in 8 bits."""
    return np.tile(data.camera(), (size // 512,) * 2)


def opencv(image):
    """Canny takes only 8 bits, and converting first is quicker than blurring floats."""
    grey = image if image.dtype == np.uint8 else image.astype(np.uint8)
    return cv2.Canny(cv2.GaussianBlur(grey, (0, 0), 1.4), 50, 100)


def scikit_image(image):
    return feature.canny(image, 1.4, 12, 25)


def main():
    races = [
        ('`detect(image, "pontecorvo")`', partial(edges.detect, method="pontecorvo"), kind, opencv)
        for kind in ("uint8", "float32", "float64")
    ] + [
        ("`detect(image)`", edges.detect, "float64", scikit_image),
        ("`enhance(image)`", edges.enhance, "float64", scikit_image),
    ]
    peers = {opencv: "OpenCV, GaussianBlur and Canny", scikit_image: "scikit-image, Canny"}
    header("Work", "Image", "Peer", "Peer's time", "cnnsim", "Ratio")
    for work, ours, kind, peer in races:
        calls = [partial(call, photograph(4096).astype(kind)) for call in (peer, ours)]
        for call in calls:
            call()
        theirs, mine = seconds(*calls)
        row(work, f"4096² {kind}", peers[peer], show(theirs), show(mine), f"{theirs / mine:.2f}×")

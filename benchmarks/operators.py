"""The mask operators and edge fitting, through `detect`, against scikit-image's Sobel filter."""

from functools import partial

from skimage import filters

from benchmarks.edge_speed import photograph
from benchmarks.timing import header, row, seconds, show
from cnnsim import edges

SMALL = ("roberts", "sobel", "prewitt", "compass", "kirsch", "3-level", "5-level")
#: Each method, and the size of its masks if that is not the default.
WORK = [
    *((method, None) for method in SMALL),
    *((method, size) for size in (7, 15) for method in ("prewitt", "3-level", "pyramid")),
    ("edge-fit", 7),
]


def main():
    header("Work", "Image", "scikit-image, Sobel", "cnnsim", "Ratio")
    for method, size in WORK:
        image, options = photograph(2048) / 255, {"size": size} if size else {}
        calls = partial(filters.sobel, image), partial(edges.detect, image, method, **options)
        for call in calls:
            call()
        theirs, mine = seconds(*calls, budget=0.5)
        work = f'`detect(image, "{method}"{f", size={size}" if size else ""})`'
        row(work, "2048² float64", show(theirs), show(mine), f"{theirs / mine:.2f}×")

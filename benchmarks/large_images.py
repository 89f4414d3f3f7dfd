"""The default detector on a 20,000 x 20,000 Zarr array, on two worker processes."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster

from benchmarks.timing import header, row, show
from cnnsim import edges
from cnnsim.edges.default.noise_law import noise_law

SIDE = 20_000
CHUNKS = ((1000, 1000), (4096, 4096), (100, SIDE))
WINDOW = 600


def fields(block, block_info=None):
    """A part of a slanted chequerboard in noise."""
    (top, bottom), (left, right) = block_info[0]["array-location"]
    y, x = np.arange(top, bottom, dtype="f4")[:, None], np.arange(left, right, dtype="f4")
    bright = np.sin((x + 0.3 * y) / 41) * np.sin((y - 0.2 * x) / 29) > 0
    noise = np.random.default_rng([top, left]).standard_normal(block.shape, "f4")
    return 100 + np.float32(40) * bright + 8 * noise


def peak_megabytes():
    """The most that this process has had resident."""
    if sys.platform == "linux":
        # getrusage would count the parent's peak too.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def compare(source, found, chunks):
    """The edge pixels, and the wrong ones, in windows across the corners of chunks."""
    detector, marks, wrong = edges.detector(), 0, 0
    law, margin = noise_law(da.from_zarr(source)), 2 * detector.reach
    for share in (0, 0.25, 0.5, 0.75, 1):
        corner = [min(round(share * SIDE / size) * size, SIDE) for size in chunks]
        starts = [int(np.clip(place - WINDOW // 2, 0, SIDE - WINDOW)) for place in corner]
        block = source[tuple(slice(max(a - margin, 0), a + WINDOW + margin) for a in starts)]
        expected = (
            detector.apply(block, law)[tuple(slice(min(a, margin), min(a, margin) + WINDOW) for a in starts)]
            > 0
        )
        marks += expected.sum()
        wrong += (expected != found[tuple(slice(a, a + WINDOW) for a in starts)]).sum()
    return marks, wrong


def main(chunkings=CHUNKS):
    header("Chunks", "Time", "Peak memory of each worker", "Edge pixels checked", "Differing")
    for chunks in chunkings:
        with tempfile.TemporaryDirectory() as folder:
            source = zarr.create_array(
                f"{folder}/in.zarr", shape=(SIDE, SIDE), chunks=chunks, dtype="f4", compressors=None
            )
            da.empty((SIDE, SIDE), chunks=chunks, dtype="f4").map_blocks(fields, dtype="f4").store(
                source, lock=False
            )
            # With no memory limit a worker never spills or pauses, so its peak is what the job needs.
            options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
            with (
                LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
                Client(cluster) as client,
            ):
                start = time.perf_counter()
                edges.detect(da.from_zarr(source)).to_zarr(f"{folder}/out.zarr")
                taken, peaks = time.perf_counter() - start, client.run(peak_megabytes).values()
            marks, wrong = compare(source, zarr.open_array(f"{folder}/out.zarr"), chunks)
        memory = ", ".join(f"{peak:.0f} MB" for peak in peaks)
        row(f"{chunks[0]:,} × {chunks[1]:,}", show(taken), memory, f"{marks:,}", wrong)

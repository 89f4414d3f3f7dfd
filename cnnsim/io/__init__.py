"""Read and write images, arrays and folders of results."""

import numpy as np
import pytest
import zarr

from cnnsim.io.arrays import check_store


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_is_replaced_only_if_it_holds_nothing_but_its_array(tmp_path, version):
    zarr.create_array(store := tmp_path / "a.zarr", data=np.ones((4, 4)), chunks=(2, 2), zarr_format=version)
    check_store(store)
    (store / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        check_store(store)

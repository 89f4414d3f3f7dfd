import pytest

from cnnsim.reproduce.abdou import chapter6


@pytest.mark.extras
def test_chapter_6_reproduces_but_for_a_near_tie():
    exhibits = chapter6.exhibits()
    assert [exhibit.source.split()[1] for exhibit in exhibits] == ["6.2", "6.3", "6.4", "6.7", "6.1", "6.8"]
    assert all(exhibit.claims for exhibit in exhibits)
    failed = [claim.label for exhibit in exhibits for claim in exhibit.claims if not claim.agrees]
    assert failed == ["diagonal edge, 3-level, SNR 100"]

from benchmarks.soak import soak


def test_a_study_survives_one_kill_of_each_kind(tmp_path):
    struck = soak(kills=4, per_study=4, seed=1, root=tmp_path)
    assert struck["first start"] >= 1
    assert struck.total() == 4

"""The quick form of `make soak`."""

import pytest

from harness import COSINE, INNER_PRODUCT, L2
from harness.model import PRIMARY_SETTINGS, STANDBY_SETTINGS, Model


def run(model):
    for _ in range(20):
        model.run_round(crash=False)
        model.run_round(crash=True)
        if model.counts["crashes"] == 3:
            break
    model.run_round(crash=False)
    assert model.counts["crashes"] == 3


@pytest.mark.settings(PRIMARY_SETTINGS | {"wal_consistency_checking": "generic"})
@pytest.mark.parametrize(
    ("metric", "dims", "seed"), [(L2, 64, 1), (COSINE, 16, 2), (INNER_PRODUCT, 48, 3)], ids=str
)
def test_random_changes_and_crashes_lose_nothing(cluster, new_cluster, metric, dims, seed):
    standby = new_cluster(STANDBY_SETTINGS, primary=cluster)
    model = Model(cluster, standby, metric, seed, rows=2000, dims=dims)
    run(model)


@pytest.mark.settings(PRIMARY_SETTINGS | {"wal_consistency_checking": "generic"})
def test_filters_agree_with_the_table_through_changes_and_crashes(cluster, new_cluster):
    standby = new_cluster(STANDBY_SETTINGS, primary=cluster)
    run(Model(cluster, standby, COSINE, seed=4, rows=2000, dims=16, filtered=True))

"""What quotas and drop rules keep in the indexer."""

import uuid

from gnocchilite.indexer.claims import Ending
from gnocchilite.indexer.metrics.census import Census
from gnocchilite.model.resources import NewResource


def test_the_census_follows_resources_as_a_fresh_count_finds_them(indexer):
    news = [NewResource(str(uuid.UUID(int=n)), "generic", str(n), "ann:lab") for n in range(5)]
    assert indexer.census.of_tenant("lab") == (0, 0)
    first = indexer.resources.create(news[0])
    indexer.resources.create_missing(news)
    indexer.resources.delete_ids([news[1].id])
    indexer.resources.restore([first._replace(creator="bob")])
    for census in (indexer.census, Census(indexer.database, indexer.changes)):
        assert [census.of_tenant(tenant) for tenant in ("lab", "bob")] == [(0, 3), (0, 1)]


def test_a_claim_stays_with_its_holder(indexer):
    assert indexer.claims.claim({-1: {5, 6}, 2: {7}}) == {-1: (5, False), 2: (7, False)}
    assert indexer.claims.claim({-1: {4}}) == {-1: (5, False)}
    assert indexer.claims.claim({-1: {4, 5}, 2: {2, 7}}) == {-1: (5, False), 2: (2, True)}


def test_only_its_holder_releases_a_claim(indexer):
    indexer.claims.claim({-1: {5}, 2: {7}})
    position = indexer.changes.newest()
    indexer.claims.release({-1: Ending(5, 100), 2: Ending(8, 100)})
    assert indexer.changes.after(position)[1].ended == [(-1, 5, 100)]
    assert indexer.claims.claim({-1: {6}, 2: {8}}) == {-1: (6, True), 2: (7, False)}

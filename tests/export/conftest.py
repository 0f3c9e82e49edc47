import pytest

from gnocchilite.query.promql.export import pieces


@pytest.fixture(params=[pieces.MAX_POINTS, 100], ids=["whole", "in small pieces"])
def piece_points(request, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_POINTS", request.param)
    return request.param

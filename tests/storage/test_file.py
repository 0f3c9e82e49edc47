import fcntl
import os

import pytest

from gnocchilite.config import Config
from gnocchilite.model.errors import Unavailable
from gnocchilite.storage import Listed, open_store
from tests.storage.outages import file_size_limit


@pytest.fixture
def store(tmp_path):
    store = open_store(Config({"storage": {"file_basepath": tmp_path}}))
    store.put("a/first", b"1")
    return store


@pytest.mark.parametrize("limit_bytes", [0, 256])
@pytest.mark.parametrize("size", [300, 100_000])
def test_a_write_that_does_not_fit_leaves_nothing(store, tmp_path, limit_bytes, size):
    with pytest.raises(Unavailable, match="File too large"), file_size_limit(limit_bytes):
        store.put("a/second", bytes(size))
    assert os.listdir(tmp_path / "a") == ["first"]


def test_the_data_is_synced_before_it_gets_its_name_and_the_folder_after(store, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: synced.append(os.readlink(f"/proc/self/fd/{descriptor}"))
    )
    store.put("b/new", b"1")
    assert synced == [str(tmp_path / name) for name in ("", "b/new.partial", "b")]


def test_partial_files_are_hidden_and_discarded_once_their_writer_is_gone(store, tmp_path):
    (tmp_path / "a/dead.partial").write_bytes(b"half")
    with open(tmp_path / "a/live.partial", "wb") as live:
        fcntl.flock(live, fcntl.LOCK_EX)
        assert list(store.listing("a")) == [Listed("a/first", 1)]
        store.discard_partial("a")
    assert sorted(os.listdir(tmp_path / "a")) == ["first", "live.partial"]


def test_a_sweep_just_after_a_writer_opened_its_file_costs_nothing(store, monkeypatch):
    flock = fcntl.flock

    def sweep_first(file, operation):
        monkeypatch.setattr(fcntl, "flock", flock)
        store.discard_partial("a")
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", sweep_first)
    store.put("a/second", b"22")
    assert sorted(store.listing("a")) == [Listed("a/first", 1), Listed("a/second", 2)]


def test_what_a_dead_writer_left_is_no_part_of_the_next_object(store, tmp_path):
    (tmp_path / "a/second.partial").write_bytes(b"half")
    store.put("a/second", b"22")
    assert (tmp_path / "a/second").read_bytes() == b"22"

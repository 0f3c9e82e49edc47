"""The API as a server runs it: each process is a member of the installation."""

import os
import threading
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from gnocchilite.api.app import Application
from gnocchilite.backends import Backends
from gnocchilite.config import Config
from gnocchilite.heartbeat import ENVIRON_KEY, Heartbeat, announce


class ApiProcess:
    """May be built before a fork."""

    def __init__(self, config: Config, backends: Backends) -> None:
        self._application, self._indexer = Application(config, backends), backends.indexer
        self._heartbeat_by_pid: dict[int, Heartbeat] = {}
        self._lock = threading.Lock()

    def announce(self) -> Heartbeat:
        """Call this after the fork. Where the server gives no chance to, the first request does."""
        pid = os.getpid()
        with self._lock:
            if pid not in self._heartbeat_by_pid:
                self._heartbeat_by_pid[pid] = announce(self._indexer, "api", self._application.watch)
            return self._heartbeat_by_pid[pid]

    def __call__(self, env: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        env[ENVIRON_KEY] = self._heartbeat_by_pid.get(os.getpid()) or self.announce()
        return self._application(env, start_response)

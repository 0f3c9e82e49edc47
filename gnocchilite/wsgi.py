"""The API for an operator's own WSGI server: `gnocchilite.wsgi:application`.

It reads $GNOCCHILITE_CONFIG_FILE or /etc/gnocchilite/gnocchilite.conf, and may be loaded before a fork.
"""

import logging
import sys
from contextlib import closing

from gnocchilite.api.process import ApiProcess
from gnocchilite.backends import Backends
from gnocchilite.config import load_config
from gnocchilite.config.catalogue import review
from gnocchilite.config.folder import with_data_dir
from gnocchilite.config.logs import start_logging

_config = load_config()
start_logging(_config, "api")
for _notice in review(_config):
    logging.getLogger(__name__).warning("%s", _notice)

_config = with_data_dir(_config, None, may_create=False)
with closing(Backends(_config)) as _backends:  # no connection survives a fork
    _backends.require_ready()
application = ApiProcess(_config, _backends)

if (_uwsgi := sys.modules.get("uwsgi")) is not None:
    vars(_uwsgi).setdefault("post_fork_hook", application.announce)

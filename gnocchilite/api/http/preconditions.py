"""A resource's ETag and Last-Modified, and the conditional requests that name them (RFC 9110, section 13)."""

import hashlib
from email.utils import formatdate, mktime_tz, parsedate_tz

import falcon
import msgspec

from gnocchilite.model.errors import PreconditionFailed
from gnocchilite.model.resources import Resource
from gnocchilite.model.time import SECOND_NS


class Validators:
    """`corrected_ns` is when the resource's past was last changed, which its `revision_start` cannot show."""

    def __init__(self, resource: Resource, corrected_ns: int = 0) -> None:
        self._id = resource.id
        self._modified_s = max(resource.revision_start_ns, corrected_ns) // SECOND_NS
        # The whole resource counts, since its metrics and attributes can change without a new revision.
        state = msgspec.json.encode(tuple(resource), order="sorted")
        self._etag = hashlib.blake2b(state, digest_size=20).hexdigest()

    def send(self, resp: falcon.Response) -> None:
        resp.set_header("ETag", f'"{self._etag}"')
        resp.set_header("Last-Modified", formatdate(self._modified_s, usegmt=True))

    def check_preconditions(self, req: falcon.Request) -> None:
        """Refuse a request that was meant for another state of the resource."""
        if req.if_match:
            if not any(tag == "*" or (tag == self._etag and not tag.is_weak) for tag in req.if_match):
                raise PreconditionFailed(f"Resource {self._id} does not have the ETag that If-Match names")
        elif (since_s := _date_s(req, "If-Unmodified-Since")) is not None and self._modified_s > since_s:
            raise PreconditionFailed(f"Resource {self._id} was modified after If-Unmodified-Since")
        if req.method != "GET" and self._matches_if_none_match(req):
            raise PreconditionFailed(f"Resource {self._id} has an ETag that If-None-Match names")

    def client_copy_is_current(self, req: falcon.Request) -> bool:
        if req.if_none_match:
            return self._matches_if_none_match(req)
        since_s = _date_s(req, "If-Modified-Since")
        return since_s is not None and self._modified_s <= since_s

    def _matches_if_none_match(self, req: falcon.Request) -> bool:
        return bool(req.if_none_match and {"*", self._etag}.intersection(req.if_none_match))


def _date_s(req: falcon.Request, header: str) -> int | None:
    """A date that cannot be read counts as absent, as the RFC requires."""
    try:
        parts = parsedate_tz(req.get_header(header, default=""))
        return None if parts is None else mktime_tz(parts)
    except (ValueError, OverflowError):
        return None

"""How InfluxDB's and Prometheus's series map to resources and named metrics. The names are Gnocchi's."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple

from gnocchilite import memory
from gnocchilite._core import Decoded
from gnocchilite.ingest.cache import S
from gnocchilite.ingest.decode.gathering import fitted_name
from gnocchilite.ingest.finder import Finder, NamedMetric
from gnocchilite.model.errors import Invalid
from gnocchilite.model.labelled import NAME
from gnocchilite.model.resource_types import Attribute, ResourceType
from gnocchilite.model.text import shown

_MEMORY_PER_SERIES = 1000

PROMETHEUS_TYPE = ResourceType(
    "prometheus", dict.fromkeys(("instance", "job"), Attribute("string", min_length=1, max_length=512))
)


class Source(NamedTuple):
    """A resource that comes into being with its first measure."""

    original_id: str
    attributes: tuple[tuple[str, str], ...] = ()


class Sources(Generic[S]):
    """For one request."""

    def __init__(
        self,
        finder: Callable[[list[NamedMetric]], Finder],
        source_of: Callable[[S], tuple[Source, str]],
        policy_name: str | None,
    ) -> None:
        self._finder, self._policy_name = finder, policy_name
        self._source_of: Callable[[S], tuple[Source, str]] = source_of

    def wanted(self, spelling: S) -> NamedMetric:
        source, name = self._source_of(spelling)
        return NamedMetric(source.original_id, name, self._policy_name, None, dict(source.attributes))

    def find_or_create(self, wanted: list[NamedMetric]) -> Finder:
        finder = self._finder(wanted)
        finder.create(all_or_nothing=False)
        return finder

    def text(self, spelling: S) -> str:
        try:
            source, name = self._source_of(spelling)
        except Invalid:
            return shown(spelling)
        return shown(f"{source.original_id}/{name}")


class FieldKey(NamedTuple):
    measurement: str
    tags: tuple[tuple[str, str], ...]
    field: str


class InfluxSources:
    """For one request's lines. One tag names the resource, and the others are part of the metric's name."""

    def __init__(self, lines: Decoded, spellings: Sequence[bytes], resource_tag: str) -> None:
        self._lines = lines
        self._spellings, self._resource_tag = spellings, resource_tag
        self._mapped: dict[bytes, tuple[Source, str] | Invalid] = {}

    def __call__(self, spelling: bytes) -> tuple[Source, str]:
        if not self._mapped:
            self._map_all()
        if isinstance(mapped := self._mapped[spelling], Invalid):
            raise mapped
        return mapped

    def _map_all(self) -> None:
        """Cached series too, since a new one must not take the metric of any other."""
        owners: dict[tuple[Source, str], FieldKey] = {}
        distinct = {spelling: run for run, spelling in enumerate(self._spellings)}
        memory.reserve(len(distinct) * _MEMORY_PER_SERIES, "The request")
        for spelling, run in distinct.items():
            try:
                (_, measurement), (_, field), *tags = self._lines.labels(run)
                if len(dict(tags)) != len(tags):
                    raise Invalid("it has a tag twice")
                key = FieldKey(measurement, tuple(sorted(tags)), field)
                self._mapped[spelling] = place = self._place(key)
                if owners.setdefault(place, key) != key:
                    raise Invalid(f"An earlier series is stored as the metric {shown(place[1])}")
            except Invalid as error:
                self._mapped[spelling] = error.with_traceback(None)

    def _place(self, key: FieldKey) -> tuple[Source, str]:
        """The metric is `measurement.field@tag=value,...`."""
        tags = {_unquoted(name): _unquoted(value) for name, value in key.tags}
        if self._resource_tag not in tags:
            raise Invalid(
                f"Unable to find key `{shown(self._resource_tag)}' in tags of {shown(key.measurement)}"
            )
        source = Source(tags.pop(self._resource_tag))
        suffix = "@" + ",".join(f"{name}={value}" for name, value in sorted(tags.items())) if tags else ""
        return source, fitted_name(f"{_unquoted(key.measurement)}.{_unquoted(key.field)}{suffix}")


def from_prometheus(labels: Iterable[tuple[str, str]]) -> tuple[Source, str]:
    """A resource per target and a metric per name. Other labels are left out."""
    named = dict(labels)
    if not named.get(NAME):
        raise Invalid("It has no __name__ label")
    job, instance = named.get("job") or "none", named.get("instance") or "none"
    source = Source(f"{job}@{instance}".replace("/", "_"), (("job", job), ("instance", instance)))
    return source, named[NAME].replace("/", "_")


def _unquoted(name: str) -> str:
    """InfluxDB would keep the quotes. Gnocchi does not, and its agents must find their metrics again."""
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] == '"' else name

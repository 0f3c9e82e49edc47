"""How a Prometheus series is stored: its labels are a resource, and its name is a metric of that resource."""

from gnocchilite.model.policies import ArchivePolicy, Definition
from gnocchilite.model.resource_types import Attribute, ResourceType
from gnocchilite.model.time import DAY_NS, HOUR_NS

NAME = "__name__"
TENANT = "__tenant__"
TEMPORALITY = "__temporality__"  # a series that has it holds deltas
POLICY_SETTING = "labelled_policy"  # names the policy of the series that no rule matches
LABELS = "labels"
LABEL_SET = ResourceType("prometheus_labels", {LABELS: Attribute("labels")})

_KEPT_NS = 400 * DAY_NS

# The hours are for graphs of months.
SAMPLES_POLICY = ArchivePolicy(
    id=0,
    name="prometheus",
    back_window=0,
    definitions=(Definition(HOUR_NS, _KEPT_NS // HOUR_NS),),
    methods=frozenset({"last"}),
    stated_raw_ns=_KEPT_NS,
)

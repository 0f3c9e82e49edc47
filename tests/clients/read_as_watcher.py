"""Make the calls of OpenStack's Watcher, and the connection check of `prometheus-api-client`."""

import json
import sys

from observabilityclient.prometheus_client import PrometheusAPIClient
from prometheus_api_client import PrometheusConnect

host = sys.argv[1]
client = PrometheusAPIClient(host, root_path="prometheus")
client.set_basic_auth("ann", "any")
targets = client._get("targets?state=active")["data"]["activeTargets"]
print(
    json.dumps(
        {
            "status": client._get("status/runtimeinfo")["status"],
            "hosts": [target["labels"]["fqdn"] for target in targets],
            "names": client._get("label/__name__/values")["data"],
            "load": [each.value for each in client.query("avg by (fqdn) (avg_over_time(node_load1[5m]))")],
            "connects": PrometheusConnect(
                f"http://{host}/prometheus", auth=("ann", "any")
            ).check_prometheus_connection(),
        }
    )
)

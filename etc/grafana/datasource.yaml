# Copy to /etc/grafana/provisioning/datasources/. See docs/use/grafana.md.
apiVersion: 1

datasources:
  - name: gnocchilite
    uid: gnocchilite
    type: prometheus
    access: proxy
    url: http://127.0.0.1:8041/prometheus
    # The password is a read token, or the user's own. The dashboards show what its owner may read.
    basicAuth: true
    basicAuthUser: admin
    secureJsonData:
      basicAuthPassword: $GNOCCHILITE_PASSWORD
    jsonData:
      httpMethod: POST
      prometheusType: Prometheus
      # With this, variables use label/NAME/values, which is cheaper than series.
      prometheusVersion: 2.50.1
      # Ceilometer's polling interval, from which Grafana works out $__rate_interval.
      timeInterval: 5m
      # Two polling intervals. With one, an instance drops out of a panel while its next measure is on its way.
      customQueryParameters: lookback_delta=10m
      manageAlerts: false
      disableRecordingRules: true

# For Alertmanager: post each alert to a webhook. See docs/run/sharing.md.
route:
  receiver: webhook
  group_by: [alertname]
  group_wait: 15s
receivers:
  - name: webhook
    webhook_configs:
      - url: http://127.0.0.1:5001/alerts

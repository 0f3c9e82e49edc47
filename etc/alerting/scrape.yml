# For vmagent or Prometheus: collect gnocchilite's own figures. See docs/run/sharing.md.
global:
  scrape_interval: 15s
scrape_configs:
  - job_name: gnocchilite
    bearer_token_file: admin-read.token
    static_configs:
      - targets: ["127.0.0.1:8041"]

global:
  scrape_interval: 10s

rule_files: [monitoring/alerts.yaml]

scrape_configs:
  - job_name: rackwise
    static_configs:
      - targets: ["rackwise:7080"]

global:
  scrape_interval: 10s

scrape_configs:
  - job_name: rackwise
    static_configs:
      - targets: ["rackwise:7080"]

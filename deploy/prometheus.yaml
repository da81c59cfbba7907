global:
  scrape_interval: 5s
  evaluation_interval: 5s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: tracetap
    static_configs:
      - targets: ["tracetap:8801"]

global:
  scrape_interval: 30s
  evaluation_interval: 1m

rule_files:
  - rules.yaml

scrape_configs:
  - job_name: collector
    # Keeps service.name as `job`, and service.instance.id as `instance`.
    honor_labels: true
    static_configs:
      - targets: [localhost:8889]

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: vpa-recommender
    static_configs: [{targets: ["127.0.0.1:8942"]}]
  - job_name: vpa-updater
    static_configs: [{targets: ["127.0.0.1:8943"]}]
  - job_name: vpa-admission-controller
    static_configs: [{targets: ["127.0.0.1:8944"]}]

# An OpenTelemetry Collector (contrib) that takes OTLP from runtail and serves the metrics to Prometheus.
# In a container, listen on 0.0.0.0 instead of localhost.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: localhost:4317
      http:
        endpoint: localhost:4318

exporters:
  prometheus:
    endpoint: localhost:8889
  # Put the exporter of your trace back end here.
  file:
    path: traces.jsonl
    append: true

service:
  pipelines:
    metrics:
      receivers: [otlp]
      exporters: [prometheus]
    traces:
      receivers: [otlp]
      exporters: [file]

# A Collector (the contrib or k8s distribution) that spreads traces over several relays, and sends all
# spans of a trace to the same one. Any number of these can run side by side, with the same list.
receivers:
  otlp:
    protocols:
      # Put these behind your own authentication before you open them to other machines.
      grpc:
        endpoint: localhost:4317
        # Spans with prompts in them pass the default of 4 MiB quickly.
        max_recv_msg_size_mib: 64
      http:
        endpoint: localhost:4318
        max_request_body_size: 67108864

exporters:
  # Older Collectors spell it `loadbalancing`.
  load_balancing:
    routing_key: traceID
    resolver:
      # A fixed list, so that a relay that restarts keeps its traces. A resolver that drops it
      # meanwhile would send the rest of its open runs elsewhere.
      static:
        hostnames:
          - relay-0.internal:4317
          - relay-1.internal:4317
    protocol:
      otlp:
        headers:
          authorization: Bearer ${env:RUNTAIL_RELAY_TOKEN}
        tls:
          ca_file: /etc/otelcol/relay-ca.pem
        # Each relay's spans wait here, in memory, while it restarts or is busy.
        sending_queue:
          enabled: true
          queue_size: 10000
        retry_on_failure:
          enabled: true
          # Under the relay's --grace, so that a root does not overtake a retried batch by more.
          initial_interval: 1s
          max_interval: 3s
          max_elapsed_time: 10m

service:
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [load_balancing]

# Rules for runtail's metrics. The thresholds are starting points: set them from your own dashboard.
#
# Steps and cost have no natural limit, so their alerts compare the last half hour with the day that
# ended an hour ago. Alerts on an agent wait for 20 runs in the half hour, since fewer are mostly noise.
groups:
  - name: runtail-recording
    rules:
      - record: agent:runtail_runs:increase30m
        expr: sum by (job, runtail_agent) (increase(runtail_runs_total[30m]))

      - record: agent:runtail_run_steps:p95_30m
        expr: histogram_quantile(0.95, sum by (job, runtail_agent, le) (rate(runtail_run_steps_bucket[30m]))) >= 0

      - record: agent:runtail_run_cost_usd:p95_30m
        expr: histogram_quantile(0.95, sum by (job, runtail_agent, le) (rate(runtail_run_cost_usd_bucket[30m]))) >= 0

      - record: agent_tool:runtail_tool_calls:increase30m
        expr: sum by (job, runtail_agent, runtail_tool) (increase(runtail_tool_calls_total[30m]))

      - record: agent_tool:runtail_tool_errors:ratio30m
        expr: |
          sum by (job, runtail_agent, runtail_tool) (increase(runtail_tool_errors_total[30m]))
          / (agent_tool:runtail_tool_calls:increase30m > 0)

      - record: agent:runtail_tool_repeats:ratio30m
        expr: |
          sum by (job, runtail_agent) (increase(runtail_tool_repeats_total[30m]))
          / (sum by (job, runtail_agent) (agent_tool:runtail_tool_calls:increase30m) > 0)

      - record: agent:runtail_runs_step_cap:ratio30m
        expr: |
          sum by (job, runtail_agent) (increase(runtail_runs_total{runtail_termination="step_cap"}[30m]))
          / (agent:runtail_runs:increase30m > 0)

      - record: agent_model:runtail_step_context_share:p95_30m
        expr: |
          histogram_quantile(0.95,
            sum by (job, runtail_agent, runtail_model, le) (rate(runtail_step_context_share_bucket[30m]))) >= 0

      # The cost of all runs, failed ones included. If none was resolved, it is all charged to one task.
      - record: agent:runtail_cost_usd_per_resolved_task:ratio30m
        expr: |
          sum by (job, runtail_agent) (increase(runtail_cost_usd_total[30m]))
          / clamp_min(sum by (job, runtail_agent) (increase(runtail_tasks_total{runtail_resolved="true"}[30m])), 1)
          and sum by (job, runtail_agent) (increase(runtail_tasks_total[30m])) > 0

      - record: job_cause:runtail_health_spans_lost:increase10m
        expr: sum by (job, runtail_cause) (increase(runtail_health_spans_lost_total[10m]))

  - name: runtail-alerts
    rules:
      - alert: AgentStepsHigh
        expr: |
          agent:runtail_run_steps:p95_30m > 1.5 * quantile_over_time(0.5, agent:runtail_run_steps:p95_30m[1d] offset 1h)
          and agent:runtail_runs:increase30m >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.runtail_agent }}: p95 of steps a run is over 1.5 times the usual"

      - alert: AgentCostHigh
        expr: |
          agent:runtail_run_cost_usd:p95_30m > 1.5 * quantile_over_time(0.5, agent:runtail_run_cost_usd:p95_30m[1d] offset 1h)
          and agent:runtail_runs:increase30m >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.runtail_agent }}: p95 of cost a run is over 1.5 times the usual"

      - alert: AgentCostPerResolvedTaskHigh
        expr: |
          agent:runtail_cost_usd_per_resolved_task:ratio30m
          > 1.5 * quantile_over_time(0.5, agent:runtail_cost_usd_per_resolved_task:ratio30m[1d] offset 1h)
          and agent:runtail_runs:increase30m >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.runtail_agent }}: a resolved task costs over 1.5 times the usual"

      - alert: AgentToolErrorsHigh
        expr: agent_tool:runtail_tool_errors:ratio30m > 0.2 and agent_tool:runtail_tool_calls:increase30m >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.runtail_agent }}: over 20% of calls to {{ $labels.runtail_tool }} fail"

      - alert: AgentRepeatsHigh
        expr: agent:runtail_tool_repeats:ratio30m > 0.15 and agent:runtail_runs:increase30m >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.runtail_agent }}: over 15% of tool calls repeat an earlier one"

      - alert: AgentStepCapHigh
        expr: agent:runtail_runs_step_cap:ratio30m > 0.05 and agent:runtail_runs:increase30m >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.runtail_agent }}: over 5% of runs end at the step cap"

      - alert: AgentContextNearCeiling
        expr: |
          agent_model:runtail_step_context_share:p95_30m > 0.8
          and on (job, runtail_agent) agent:runtail_runs:increase30m >= 20
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.runtail_agent }}: over 5% of steps fill 80% of the window of {{ $labels.runtail_model }}"

      - alert: RuntailLosingData
        expr: job_cause:runtail_health_spans_lost:increase10m > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }}: spans that should be exported are being lost ({{ $labels.runtail_cause }})"

# Run with `promtool test rules rules.test.yaml`. Each series has a sample a minute. Traffic is healthy for
# two hours, and then something goes wrong.
rule_files:
  - rules.yaml

tests:
  - name: healthy traffic
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="completed"}
        values: 0+10x180
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0x180
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="9"}
        values: 0x180
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="10"}
        values: 0+10x180
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="22.4"}
        values: 0+10x180
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="25"}
        values: 0+10x180
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="+Inf"}
        values: 0+10x180
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="0.045"}
        values: 0x180
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="0.05"}
        values: 0+10x180
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="0.18"}
        values: 0+10x180
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="0.2"}
        values: 0+10x180
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="+Inf"}
        values: 0+10x180
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="0.2"}
        values: 0x180
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="0.3"}
        values: 0+100x180
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="0.9"}
        values: 0+100x180
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="0.95"}
        values: 0+100x180
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="+Inf"}
        values: 0+100x180
      - series: runtail_tool_calls_total{job="shop", runtail_agent="support", runtail_tool="search"}
        values: 0+100x180
      - series: runtail_tool_errors_total{job="shop", runtail_agent="support", runtail_tool="search"}
        values: 0+5x180
      - series: runtail_tool_repeats_total{job="shop", runtail_agent="support", runtail_tool="search"}
        values: 0+3x180
      - series: runtail_cost_usd_total{job="shop", runtail_agent="support", runtail_model="gpt-4o"}
        values: 0+0.5x180
      - series: runtail_tasks_total{job="shop", runtail_agent="support", runtail_resolved="true"}
        values: 0+8x180
      - series: runtail_tasks_total{job="shop", runtail_agent="support", runtail_resolved="false"}
        values: 0+2x180
      - series: runtail_health_spans_lost_total{job="shop", runtail_cause="disk"}
        values: 0x180
    promql_expr_test:
      - { expr: "count_over_time(ALERTS[3h])", eval_time: 3h, exp_samples: [] }
      # The silence is not for lack of data.
      - { expr: 'count({__name__=~".+:runtail_.+"})', eval_time: 3h, exp_samples: [{ labels: "{}", value: 10 }] }

  - name: too few runs to judge
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0.1x180
    promql_expr_test:
      - { expr: "count_over_time(ALERTS[3h])", eval_time: 3h, exp_samples: [] }

  - name: half of the runs take 25 steps instead of 10
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="completed"}
        values: 0+10x180
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0x180
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="9"}
        values: 0x180
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="10"}
        values: 0+10x119 1200+5x60
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="22.4"}
        values: 0+10x119 1200+5x60
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="25"}
        values: 0+10x180
      - series: runtail_run_steps_bucket{job="shop", runtail_agent="support", le="+Inf"}
        values: 0+10x180
    alert_rule_test:
      - { alertname: AgentStepsHigh, eval_time: 2h, exp_alerts: [] }
      - alertname: AgentStepsHigh
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_agent: support, severity: warning }
            exp_annotations: { summary: "support: p95 of steps a run is over 1.5 times the usual" }

  - name: half of the runs cost four times as much
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="completed"}
        values: 0+10x180
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0x180
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="0.045"}
        values: 0x180
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="0.05"}
        values: 0+10x119 1200+5x60
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="0.18"}
        values: 0+10x119 1200+5x60
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="0.2"}
        values: 0+10x180
      - series: runtail_run_cost_usd_bucket{job="shop", runtail_agent="support", le="+Inf"}
        values: 0+10x180
    alert_rule_test:
      - { alertname: AgentCostHigh, eval_time: 2h, exp_alerts: [] }
      - alertname: AgentCostHigh
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_agent: support, severity: warning }
            exp_annotations: { summary: "support: p95 of cost a run is over 1.5 times the usual" }

  - name: the same spending resolves half as many tasks
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="completed"}
        values: 0+10x180
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0x180
      - series: runtail_cost_usd_total{job="shop", runtail_agent="support", runtail_model="gpt-4o"}
        values: 0+0.5x180
      - series: runtail_tasks_total{job="shop", runtail_agent="support", runtail_resolved="true"}
        values: 0+8x119 960+4x60
      - series: runtail_tasks_total{job="shop", runtail_agent="support", runtail_resolved="false"}
        values: 0+2x119 240+6x60
    alert_rule_test:
      - { alertname: AgentCostPerResolvedTaskHigh, eval_time: 2h, exp_alerts: [] }
      - alertname: AgentCostPerResolvedTaskHigh
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_agent: support, severity: warning }
            exp_annotations: { summary: "support: a resolved task costs over 1.5 times the usual" }

  - name: no task is resolved any more
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="completed"}
        values: 0+10x180
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0x180
      - series: runtail_cost_usd_total{job="shop", runtail_agent="support", runtail_model="gpt-4o"}
        values: 0+0.5x180
      - series: runtail_tasks_total{job="shop", runtail_agent="support", runtail_resolved="true"}
        values: 0+8x119 960+0x60
      - series: runtail_tasks_total{job="shop", runtail_agent="support", runtail_resolved="false"}
        values: 0+2x119 240+10x60
    alert_rule_test:
      - { alertname: AgentCostPerResolvedTaskHigh, eval_time: 2h, exp_alerts: [] }
      - alertname: AgentCostPerResolvedTaskHigh
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_agent: support, severity: warning }
            exp_annotations: { summary: "support: a resolved task costs over 1.5 times the usual" }

  - name: a tool's errors go from 5% to 40%
    interval: 1m
    input_series:
      - series: runtail_tool_calls_total{job="shop", runtail_agent="support", runtail_tool="search"}
        values: 0+100x180
      - series: runtail_tool_errors_total{job="shop", runtail_agent="support", runtail_tool="search"}
        values: 0+5x119 600+40x60
    alert_rule_test:
      - { alertname: AgentToolErrorsHigh, eval_time: 2h, exp_alerts: [] }
      - alertname: AgentToolErrorsHigh
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_agent: support, severity: warning, runtail_tool: search }
            exp_annotations: { summary: "support: over 20% of calls to search fail" }

  - name: repeats go from 3% to 30%
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="completed"}
        values: 0+10x180
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0x180
      - series: runtail_tool_calls_total{job="shop", runtail_agent="support", runtail_tool="search"}
        values: 0+100x180
      - series: runtail_tool_repeats_total{job="shop", runtail_agent="support", runtail_tool="search"}
        values: 0+3x119 360+30x60
    alert_rule_test:
      - { alertname: AgentRepeatsHigh, eval_time: 2h, exp_alerts: [] }
      - alertname: AgentRepeatsHigh
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_agent: support, severity: warning }
            exp_annotations: { summary: "support: over 15% of tool calls repeat an earlier one" }

  - name: a fifth of the runs end at the step cap
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="completed"}
        values: 0+10x119 1200+8x60
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0x119 0+2x60
    alert_rule_test:
      - { alertname: AgentStepCapHigh, eval_time: 2h, exp_alerts: [] }
      - alertname: AgentStepCapHigh
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_agent: support, severity: warning }
            exp_annotations: { summary: "support: over 5% of runs end at the step cap" }

  - name: half of the steps fill over 90% of the window
    interval: 1m
    input_series:
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="completed"}
        values: 0+10x180
      - series: runtail_runs_total{job="shop", runtail_agent="support", runtail_termination="step_cap"}
        values: 0+0x180
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="0.2"}
        values: 0x180
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="0.3"}
        values: 0+100x119 12000+50x60
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="0.9"}
        values: 0+100x119 12000+50x60
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="0.95"}
        values: 0+100x180
      - series: runtail_step_context_share_bucket{job="shop", runtail_agent="support", runtail_model="gpt-4o", le="+Inf"}
        values: 0+100x180
    alert_rule_test:
      - { alertname: AgentContextNearCeiling, eval_time: 2h, exp_alerts: [] }
      - alertname: AgentContextNearCeiling
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_agent: support, severity: warning, runtail_model: gpt-4o }
            exp_annotations: { summary: "support: over 5% of steps fill 80% of the window of gpt-4o" }

  - name: one span is lost
    interval: 1m
    input_series:
      - series: runtail_health_spans_lost_total{job="shop", runtail_cause="disk"}
        values: 0x164 1x15
    alert_rule_test:
      - { alertname: RuntailLosingData, eval_time: 2h, exp_alerts: [] }
      - alertname: RuntailLosingData
        eval_time: 170m
        exp_alerts:
          - exp_labels: { job: shop, runtail_cause: disk, severity: critical }
            exp_annotations: { summary: "shop: spans that should be exported are being lost (disk)" }

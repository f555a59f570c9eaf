rule_files: [../../alerts/replica-lens.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'replica_lens_up{database="a"}', values: '1x10 stale' }
      - series: 'replica_lens_findings{database="a", code="apply-failing", severity="error", acknowledged="false"}'
        values: 1x30
      - series: 'replica_lens_findings{database="a", code="slot-lost", severity="error", acknowledged="true"}'
        values: 1x30
      - series: 'replica_lens_findings{database="a", code="paused", severity="warning", acknowledged="false"}'
        values: 1x30
    alert_rule_test:
      - { eval_time: 10m, alertname: ReplicaLensAbsent, exp_alerts: [] }
      - eval_time: 20m
        alertname: ReplicaLensAbsent
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: 'No metrics arrive from Replica Lens, so replication is not being watched.' }
      - { eval_time: 1m, alertname: ReplicationError, exp_alerts: [] }
      - eval_time: 3m
        alertname: ReplicationError
        exp_alerts:
          - exp_labels: { database: a, code: apply-failing, severity: critical, acknowledged: 'false' }
            exp_annotations: { summary: 'apply-failing on a; run replica-lens check.' }
      - { eval_time: 9m, alertname: ReplicationWarning, exp_alerts: [] }
      - eval_time: 11m
        alertname: ReplicationWarning
        exp_alerts:
          - exp_labels: { database: a, code: paused, severity: warning, acknowledged: 'false' }
            exp_annotations: { summary: 'paused on a; run replica-lens check.' }

  - interval: 1m
    input_series:
      - { series: 'replica_lens_slot_active{database="a", slot="hung"}', values: 1x30 }
      - { series: 'replica_lens_slot_lag_seconds{database="a", slot="hung"}', values: 0+60x30 }
      - { series: 'replica_lens_slot_safe_wal_bytes{database="a", slot="hung"}', values: 5000-100x30 }
      - { series: 'replica_lens_slot_time_left_seconds{database="a", slot="hung"}', values: 3000-60x30 }
      - { series: 'replica_lens_slot_active{database="a", slot="busy"}', values: 1x30 }
      - { series: 'replica_lens_slot_lag_seconds{database="a", slot="busy"}', values: 5x30 }
      - { series: 'replica_lens_slot_safe_wal_bytes{database="a", slot="busy"}', values: 5000x30 }
      - { series: 'replica_lens_slot_time_left_seconds{database="a", slot="busy"}', values: 3000x30 }
    alert_rule_test:
      - { eval_time: 15m, alertname: ReplicationLag, exp_alerts: [] }
      - eval_time: 25m
        alertname: ReplicationLag
        exp_alerts:
          - exp_labels: { database: a, slot: hung, severity: warning }
            exp_annotations: { summary: 'Slot hung on a is 25m 0s behind.' }
      - eval_time: 20m
        alertname: ReplicationSlotLostSoon
        exp_alerts:
          - exp_labels: { database: a, slot: hung, severity: critical }
            exp_annotations: { summary: 'Slot hung on a is lost in 30m 0s.' }

# Prometheus alert rules for `replica-lens metrics --listen`. An acknowledged finding raises no alert.
groups:
  - name: replica-lens
    rules:
      - alert: ReplicaLensAbsent
        expr: absent(replica_lens_up)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No metrics arrive from Replica Lens, so replication is not being watched.

      - alert: ReplicationError
        expr: replica_lens_findings{severity="error", acknowledged="false"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.code }} on {{ $labels.database }}; run replica-lens check.'

      - alert: ReplicationWarning
        expr: replica_lens_findings{severity="warning", acknowledged="false"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.code }} on {{ $labels.database }}; run replica-lens check.'

      - alert: ReplicationLag
        expr: replica_lens_slot_lag_seconds > 900 and replica_lens_slot_active == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'Slot {{ $labels.slot }} on {{ $labels.database }} is {{ $value | humanizeDuration }} behind.'

      # The time left assumes that nothing more is confirmed, so it counts only while the room really shrinks.
      - alert: ReplicationSlotLostSoon
        expr: >-
          replica_lens_slot_time_left_seconds < 3600
          and (predict_linear(replica_lens_slot_safe_wal_bytes[15m], 3600) < 0 or replica_lens_slot_active == 0)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Slot {{ $labels.slot }} on {{ $labels.database }} is lost in {{ $value | humanizeDuration }}.'

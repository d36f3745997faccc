# Prometheus rules for `ragline serve`, scraped as the job `ragline`. Every server reports the same ledger.
groups:
  - name: ragline
    rules:
      - alert: RaglineDown
        expr: up{job="ragline"} == 0 or absent(up{job="ragline"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The server cannot be scraped. Check that it runs, and that the token has not expired.
      - alert: RaglineIndexLags
        expr: ragline_index_lag_seconds > 600
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: An event has waited for over 10 minutes. See the server's log.
      - alert: RaglineQueueIsLong
        expr: ragline_queue_depth > 50000 # Half of the default server.max_queue.
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The queue is filling, and events get 429 once it is full.
      - alert: RaglineUpdatesFail
        expr: increase(ragline_update_failures_total[15m]) > 3
        labels: { severity: warning }
        annotations:
          summary: Updates keep failing. Check Qdrant, the ledger and the server's log.
      - alert: RaglineDeadLetters
        expr: ragline_dead_letters > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Events were given up. See `ragline status`, then run `ragline retry`.
      - alert: RaglineDocumentsFail
        expr: ragline_failed_documents > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Documents cannot be indexed. `ragline status` gives the reasons.
      - alert: RaglineAccessIsHeld
        expr: ragline_held_documents > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Documents are held under their old access. `ragline sync` names them and the remedy.
      - alert: RaglineDrift
        expr: ragline_drift > 0
        labels: { severity: warning }
        annotations:
          summary: The last reconcile found differences. Check with `ragline reconcile --dry-run`.
      - alert: RaglineSyncIsLate
        expr: time() - ragline_last_sync_timestamp_seconds > 2 * 3600 or absent(ragline_last_sync_timestamp_seconds)
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: No sync has ended lately. Check the scheduler, and its runs in Prefect.
      - alert: RaglineReconcileIsLate
        expr: time() - ragline_last_reconcile_timestamp_seconds > 2 * 86400
        labels: { severity: warning }
        annotations:
          summary: No reconcile has ended for two days. Check its runs in Prefect.
      - alert: RaglineReconcileNeverFinished
        expr: absent(ragline_last_reconcile_timestamp_seconds)
        for: 2d # A new installation has had two nightly runs by then.
        labels: { severity: warning }
        annotations:
          summary: No reconcile has ever finished. Check that the scheduler runs, and its runs in Prefect.

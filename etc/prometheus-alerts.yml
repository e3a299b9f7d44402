# Alerts for outboxd. Each has an entry in docs/runbook.md. Set `owner` to the names of your teams:
# platform runs the relay and the database, application writes the events, integration knows the destination.
# Every relay reports the database's figures, so those are combined with max, never sum.
groups:
  - name: outboxd
    rules:
      - alert: OutboxdNoRelay
        expr: absent(outboxd_relays > 0)
        for: 2m
        labels: {severity: critical, owner: platform}
        annotations:
          summary: No relay is running and reaching its database, so nothing is delivered.
      - alert: OutboxdDatabaseUnreachable
        expr: outboxd_database_up == 0
        for: 2m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: Relay {{ $labels.instance }} gets no answer from its database.
      - alert: OutboxdEventsAreLate
        expr: max by (job, outbox, transport) (outboxd_oldest_pending_seconds) > 300
        for: 2m
        labels: {severity: critical, owner: platform}
        annotations:
          summary: The oldest event for {{ $labels.transport }} has waited {{ $value | humanizeDuration }}.
      - alert: OutboxdBreakerOpen
        expr: max by (job, transport) (outboxd_breaker_state) > 0
        for: 5m
        labels: {severity: warning, owner: integration}
        annotations:
          summary: The destination of {{ $labels.transport }} is failing; its events wait.
      - alert: OutboxdDeadLetters
        expr: max by (job, outbox, transport) (outboxd_dead_letters) > 0
        for: 1m
        labels: {severity: warning, owner: application}
        annotations:
          summary: "Dead letters for {{ $labels.transport }}: {{ $value }}."
      - alert: OutboxdUnroutedEvents
        expr: max by (job, outbox) (outboxd_unrouted_events) > 0
        for: 5m
        labels: {severity: warning, owner: application}
        annotations:
          summary: "Events whose topic no transport takes: {{ $value }}."
      - alert: OutboxdOutboxStopped
        expr: max by (job, outbox) (outboxd_outbox_stopped) > 0
        for: 2m
        labels: {severity: critical, owner: application}
        annotations:
          summary: A change to its table has stopped the outbox {{ $labels.outbox }}; its events wait.
      - alert: OutboxdUnsettledEvents
        expr: max by (job, outbox) (outboxd_unsettled_events) > 0
        for: 5m
        labels: {severity: warning, owner: application}
        annotations:
          summary: "Delivered rows that {{ $labels.outbox }} keeps pending: {{ $value }}."
      - alert: OutboxdReloadFailed
        expr: outboxd_reload_failed > 0
        for: 5m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: Relay {{ $labels.instance }} refused its new configuration, and would not start from it.
      - alert: OutboxdCaptureStopped
        expr: max by (job, outbox) (outboxd_capture_streaming) == 0 or max by (job, outbox) (outboxd_capture_stopped) > 0
        for: 5m
        labels: {severity: critical, owner: platform}
        annotations:
          summary: No relay reads the slot of {{ $labels.outbox }}, so WAL piles up.
      - alert: OutboxdSlotKeepsWal
        expr: max by (job, outbox) (outboxd_capture_retained_bytes) > 4 * 1024 ^ 3
        for: 15m
        labels: {severity: warning, owner: platform}
        annotations:
          summary: The slot of {{ $labels.outbox }} keeps {{ $value | humanize }}B of WAL.
      - alert: OutboxdInboxIsLate
        expr: max by (job, inbox) (outboxd_inbox_oldest_pending_seconds) > 300
        for: 2m
        labels: {severity: warning, owner: application}
        annotations:
          summary: The oldest message in {{ $labels.inbox }} has waited {{ $value | humanizeDuration }}.
      - alert: OutboxdInboxQuarantine
        expr: max by (job, inbox) (outboxd_inbox_quarantined_messages) > 0
        for: 1m
        labels: {severity: warning, owner: application}
        annotations:
          summary: "Quarantined messages in {{ $labels.inbox }}: {{ $value }}."

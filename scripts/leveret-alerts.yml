# Prometheus alert rules for Leveret. List this file under `rule_files`, and call the scrape job `leveret`.
# Scrape /metrics/per-object if the alerts on queues should name the queue.
groups:
  - name: leveret
    rules:
      - alert: LeveretDown
        expr: up{job="leveret"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: LeveretPublishersBlockedByMemory
        expr: rabbitmq_alarms_memory_used_watermark{job="leveret"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} blocks publishers because it is short of memory"

      - alert: LeveretPublishersBlockedByDisk
        expr: rabbitmq_alarms_free_disk_space_watermark{job="leveret"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} blocks publishers because its disk is nearly full"

      - alert: LeveretDataDamaged
        expr: leveret_alarms_damage{job="leveret"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} found damage on its disk; `leveret ctl status` says what was lost"

      - alert: LeveretDataUnreadable
        expr: leveret_unreadable_extents{job="leveret"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Messages wait on {{ $labels.instance }} because a file cannot be read"

      - alert: LeveretDiskFillingUp
        expr: >
          predict_linear(rabbitmq_disk_space_available_bytes{job="leveret"}[6h], 24 * 3600)
          < rabbitmq_disk_space_available_limit_bytes
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "At this rate, the disk of {{ $labels.instance }} is full within a day"

      - alert: LeveretConnectionsNearLimit
        expr: rabbitmq_process_open_fds{job="leveret"} > 0.8 * rabbitmq_process_max_fds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used 80% of its room for connections"

      - alert: LeveretQueueWithoutConsumers
        expr: rabbitmq_queue_messages_ready{job="leveret"} > 0 and rabbitmq_queue_consumers == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Messages wait with no consumer on {{ $labels.instance }} {{ $labels.vhost }} {{ $labels.queue }}"

      - alert: LeveretUnroutableMessages
        expr: increase(rabbitmq_global_messages_unroutable_dropped_total{job="leveret"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} dropped messages that matched no queue"

      - alert: LeveretShovelDown
        expr: leveret_shovel_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Shovel {{ $labels.shovel }} in {{ $labels.vhost }} on {{ $labels.instance }} is not forwarding"

      - alert: LeveretCertificateExpiring
        expr: leveret_certificate_expiry_timestamp_seconds - time() < 14 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.protocol }} certificate of {{ $labels.instance }} expires within two weeks"

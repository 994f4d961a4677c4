# Prometheus alert rules for simplemq-subscriber. Name this file under rule_files,
# and change the limits to suit your work. Each scrape job is taken as one service.
groups:
  - name: simplemq-subscriber
    rules:
      - alert: SubscriberDown
        expr: max by (job) (up{job=~".*subscriber.*"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No daemon of {{ $labels.job }} answers.

      - alert: SubscriberQueueStuck
        expr: max by (job, queue) (simplemq_subscriber_queue_oldest_age_seconds) > 600
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A message of queue {{ $labels.queue }} has waited for {{ $value | humanizeDuration }}.

      # This one also works on brokers that do not tell the age of a message.
      - alert: SubscriberNotReceiving
        expr: max by (job, queue) (simplemq_subscriber_receive_paused_seconds) > 600
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Nothing has been taken from queue {{ $labels.queue }} for {{ $value | humanizeDuration }}. A handler may hang.

      - alert: SubscriberHandlerFailing
        expr: |
          sum by (job, handler) (rate(simplemq_subscriber_messages_errors_total[15m]))
            > 0.25 * sum by (job, handler) (rate(simplemq_subscriber_command_duration_seconds_count[15m]))
          and sum by (job, handler) (increase(simplemq_subscriber_messages_errors_total[15m])) >= 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than a quarter of the attempts of handler {{ $labels.handler }} fail.

      # By step, so that the steps which succeed do not hide the one which never does.
      - alert: SubscriberRecipeFailing
        expr: |
          sum by (job, recipe, step) (rate(simplemq_subscriber_recipe_step_duration_seconds_count{result="error"}[15m]))
            > 0.25 * sum by (job, recipe, step) (rate(simplemq_subscriber_recipe_step_duration_seconds_count[15m]))
          and sum by (job, recipe, step) (increase(simplemq_subscriber_recipe_step_duration_seconds_count{result="error"}[15m])) >= 3
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More than a quarter of the attempts at step {{ $labels.step }} of recipe {{ $labels.recipe }} fail.

      - alert: SubscriberScheduleMissed
        expr: max by (job, schedule) (simplemq_subscriber_schedule_overdue_seconds) > 300
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Schedule {{ $labels.schedule }} should have started a run {{ $value | humanizeDuration }} ago.

      - alert: SubscriberDeadLetters
        expr: |
          max by (job) (simplemq_subscriber_dead_letters_stored) > 0
          or max by (job) (simplemq_subscriber_recipe_runs{state="dead"}) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has dead letters, which need a person."

      - alert: SubscriberLeftPaused
        expr: max by (job, name) (simplemq_subscriber_paused) > 0
        for: 12h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} has been paused for half a day."

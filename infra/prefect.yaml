# Ragline's flows as deployments for a work pool. See docs/prefect.md.
#
#   prefect work-pool create ragline --type process
#   RAGLINE_CONFIG=/srv/kb/ragline.toml prefect --no-prompt deploy --all --prefect-file infra/prefect.yaml
#   prefect worker start --pool ragline
name: ragline

# The worker runs the Ragline that is installed beside it, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

definitions:
  ragline: &ragline
    name: worker
    tags: [ragline]
    work_pool: { name: ragline }
    # One run at a time. Another that falls due meanwhile is cancelled, so no backlog builds up.
    concurrency_limit: { limit: 1, collision_strategy: CANCEL_NEW }
    parameters:
      config: "{{ $RAGLINE_CONFIG }}" # An absolute path on the worker's machine.

deployments:
  - <<: *ragline
    entrypoint: ragline.flows.sync
    schedules: [{ cron: "*/15 * * * *", timezone: UTC }]
  - <<: *ragline
    entrypoint: ragline.flows.reconcile
    schedules: [{ cron: "0 3 * * *", timezone: UTC }]
  - <<: *ragline
    entrypoint: ragline.flows.gc
    schedules: [{ cron: "0 4 * * 0", timezone: UTC }]
  - <<: *ragline
    entrypoint: ragline.flows.rebuild
  - <<: *ragline
    entrypoint: ragline.flows.promote
  - <<: *ragline
    entrypoint: ragline.flows.rollback

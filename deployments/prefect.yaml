# Rungway's deployments, for `rungway serve` and for a work pool alike. For a pool, run this in your project's folder,
# or set RUNGWAY_PROJECT:
#
#   prefect work-pool create rungway --type process
#   prefect --no-prompt deploy --all --prefect-file "$(rungway serve --prefect-file)"
#   prefect worker start --pool rungway
#
# A deployment spends without asking, up to the caps in the project's rungway.yaml.
name: rungway

build:
  - rungway.deployments.locate_project:
      id: project

# Gives the rungs and the ladder the `schedules:` of rungway.yaml. Without those, nothing that spends money is scheduled.
push:
  - rungway.deployments.apply_schedules:
      project: "{{ project.path }}"

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ project.path }}"

definitions:
  pool: &pool
    work_pool: {name: rungway}
  rung: &rung
    <<: *pool
    entrypoint: rungway.deployments:train_rung
  single: &single
    <<: *pool
    name: default
    parameters: {project: "{{ project.path }}"}

deployments:
  - <<: *rung
    name: classical-floor
    parameters: {rung: classical-floor, project: "{{ project.path }}"}
  - <<: *rung
    name: frozen-probe
    parameters: {rung: frozen-probe, project: "{{ project.path }}"}
  - <<: *rung
    name: lora
    parameters: {rung: lora, project: "{{ project.path }}"}
  - <<: *rung
    name: full-ft
    parameters: {rung: full-ft, project: "{{ project.path }}"}
  - <<: *single
    entrypoint: rungway.deployments:ladder
  - <<: *single
    entrypoint: rungway.deployments:smoke
  - <<: *single
    entrypoint: rungway.deployments:sweep
  - <<: *single
    entrypoint: rungway.deployments:reap
    schedules: [{interval: 300, slug: every-five-minutes}]
  - <<: *single
    entrypoint: rungway.deployments:reconcile
    schedules: [{interval: 86400, slug: daily}]

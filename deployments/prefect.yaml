# Deploys Rungway's flows from the installed package. Run this in your project's folder, or set RUNGWAY_PROJECT:
#
#   prefect work-pool create rungway --type process
#   prefect --no-prompt deploy --all --prefect-file PATH/TO/deployments/prefect.yaml
#   prefect worker start --pool rungway
#
# A deployment spends without asking, up to the caps in the project's rungway.yaml.
name: rungway

build:
  - rungway.deployments.locate_project:
      id: project

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ project.path }}"

definitions:
  pool: &pool
    work_pool: {name: rungway}
  rung: &rung
    <<: *pool
    entrypoint: rungway.deployments:train_rung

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
  - <<: *pool
    name: default
    entrypoint: rungway.deployments:ladder
    parameters: {project: "{{ project.path }}"}

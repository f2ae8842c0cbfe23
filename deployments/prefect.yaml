# Rungway's deployments, for `rungway serve` and for a work pool alike. For a pool, run this in your project's folder,
# or set RUNGWAY_PROJECT:
#
#   prefect work-pool create rungway --type process
#   prefect --no-prompt deploy --all --prefect-file "$(rungway serve --prefect-file)"
#   prefect worker start --pool rungway
#
# `prefect deploy` ignores the `deployments` key of rungway.yaml, and stops at the first one that the server refuses. To
# choose, replace --all with --name reap/default --name ladder/default and so on. It also resets a deployment's work
# queue, job variables and concurrency limit.
#
# A deployment spends without asking, up to the caps in the project's rungway.yaml.
name: rungway

build:
  - rungway.deployments.locate_project:
      id: project

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ project.path }}"

# `deploy` overwrites a deployment's parameters, tags and description. So its `push` step reads them, and hands them back
# as `kept` and `about`. That step also schedules `reap` and `reconcile`, and applies the `schedules:` of rungway.yaml.
definitions:
  pool: &pool
    work_pool: {name: rungway}
    tags: "{{ about.tags }}"
    description: "{{ about.description }}"
  step: &step {project: "{{ project.path }}"}
  # deployments/generate.py writes the rest of this section.
  ladder: &ladder
    data: "{{ kept.data }}"
    rungs: "{{ kept.rungs }}"
    cap_usd: "{{ kept.cap_usd }}"
    provider: "{{ kept.provider }}"
    model: "{{ kept.model }}"
    seeds: "{{ kept.seeds }}"
    test: "{{ kept.test }}"
    text_column: "{{ kept.text_column }}"
    label_column: "{{ kept.label_column }}"
    config: "{{ kept.config }}"
    project: "{{ kept.project }}"
    run_id: "{{ kept.run_id }}"
    schedule: "{{ kept.schedule }}"
    gpus: "{{ kept.gpus }}"
    validation: "{{ kept.validation }}"
    split_column: "{{ kept.split_column }}"
    pair_column: "{{ kept.pair_column }}"
    multi_label: "{{ kept.multi_label }}"
    no_header: "{{ kept.no_header }}"
    extends: "{{ kept.extends }}"
    max_latency_ms: "{{ kept.max_latency_ms }}"
    unknown_label: "{{ kept.unknown_label }}"
    min_precision: "{{ kept.min_precision }}"
    max_fpr: "{{ kept.max_fpr }}"
    positive: "{{ kept.positive }}"
    max_abstain: "{{ kept.max_abstain }}"
    name: "{{ kept.name }}"
    test_fraction: "{{ kept.test_fraction }}"
    labels: "{{ kept.labels }}"
    classes: "{{ kept.classes }}"
    scores: "{{ kept.scores }}"
    long_texts: "{{ kept.long_texts }}"
    teacher: "{{ kept.teacher }}"
    teacher_url: "{{ kept.teacher_url }}"
    teacher_price: "{{ kept.teacher_price }}"
  train-rung: &train-rung
    rung: "{{ kept.rung }}"
    data: "{{ kept.data }}"
    cap_usd: "{{ kept.cap_usd }}"
    provider: "{{ kept.provider }}"
    model: "{{ kept.model }}"
    seeds: "{{ kept.seeds }}"
    test: "{{ kept.test }}"
    text_column: "{{ kept.text_column }}"
    label_column: "{{ kept.label_column }}"
    config: "{{ kept.config }}"
    project: "{{ kept.project }}"
    run_id: "{{ kept.run_id }}"
    schedule: "{{ kept.schedule }}"
    gpus: "{{ kept.gpus }}"
    validation: "{{ kept.validation }}"
    split_column: "{{ kept.split_column }}"
    pair_column: "{{ kept.pair_column }}"
    multi_label: "{{ kept.multi_label }}"
    no_header: "{{ kept.no_header }}"
    extends: "{{ kept.extends }}"
    unknown_label: "{{ kept.unknown_label }}"
    name: "{{ kept.name }}"
    labels: "{{ kept.labels }}"
    classes: "{{ kept.classes }}"
    scores: "{{ kept.scores }}"
    long_texts: "{{ kept.long_texts }}"
    teacher: "{{ kept.teacher }}"
    teacher_url: "{{ kept.teacher_url }}"
    teacher_price: "{{ kept.teacher_price }}"
  smoke: &smoke
    rung: "{{ kept.rung }}"
    steps: "{{ kept.steps }}"
    data: "{{ kept.data }}"
    cap_usd: "{{ kept.cap_usd }}"
    provider: "{{ kept.provider }}"
    model: "{{ kept.model }}"
    batch: "{{ kept.batch }}"
    sequence_length: "{{ kept.sequence_length }}"
    config: "{{ kept.config }}"
    project: "{{ kept.project }}"
    run_id: "{{ kept.run_id }}"
    gpus: "{{ kept.gpus }}"
    name: "{{ kept.name }}"
  sweep: &sweep
    values: "{{ kept.values }}"
    rung: "{{ kept.rung }}"
    samples: "{{ kept.samples }}"
    max_parallel: "{{ kept.max_parallel }}"
    data: "{{ kept.data }}"
    cap_usd: "{{ kept.cap_usd }}"
    provider: "{{ kept.provider }}"
    model: "{{ kept.model }}"
    config: "{{ kept.config }}"
    project: "{{ kept.project }}"
    run_id: "{{ kept.run_id }}"
    gpus: "{{ kept.gpus }}"
    name: "{{ kept.name }}"
    fresh: "{{ kept.fresh }}"
    test: "{{ kept.test }}"
    validation: "{{ kept.validation }}"
    split_column: "{{ kept.split_column }}"
    extends: "{{ kept.extends }}"
    text_column: "{{ kept.text_column }}"
    pair_column: "{{ kept.pair_column }}"
    label_column: "{{ kept.label_column }}"
    multi_label: "{{ kept.multi_label }}"
    no_header: "{{ kept.no_header }}"
    unknown_label: "{{ kept.unknown_label }}"
    labels: "{{ kept.labels }}"
    classes: "{{ kept.classes }}"
    scores: "{{ kept.scores }}"
    long_texts: "{{ kept.long_texts }}"
  label: &label
    data: "{{ kept.data }}"
    classes: "{{ kept.classes }}"
    teacher: "{{ kept.teacher }}"
    cap_usd: "{{ kept.cap_usd }}"
    out: "{{ kept.out }}"
    rows: "{{ kept.rows }}"
    teacher_url: "{{ kept.teacher_url }}"
    teacher_price: "{{ kept.teacher_price }}"
    labels: "{{ kept.labels }}"
    test: "{{ kept.test }}"
    validation: "{{ kept.validation }}"
    split_column: "{{ kept.split_column }}"
    text_column: "{{ kept.text_column }}"
    pair_column: "{{ kept.pair_column }}"
    label_column: "{{ kept.label_column }}"
    multi_label: "{{ kept.multi_label }}"
    scores: "{{ kept.scores }}"
    no_header: "{{ kept.no_header }}"
    unknown_label: "{{ kept.unknown_label }}"
    model: "{{ kept.model }}"
    config: "{{ kept.config }}"
    project: "{{ kept.project }}"
    run_id: "{{ kept.run_id }}"
    name: "{{ kept.name }}"
  drift: &drift
    model_dir: "{{ kept.model_dir }}"
    texts: "{{ kept.texts }}"
    out: "{{ kept.out }}"
    text_column: "{{ kept.text_column }}"
    pair_column: "{{ kept.pair_column }}"
    no_header: "{{ kept.no_header }}"
    project: "{{ kept.project }}"
  reap: &reap
    project: "{{ kept.project }}"
  reconcile: &reconcile
    project: "{{ kept.project }}"

# A server may limit its deployments, so the most needed come first.
deployments:
  - <<: *pool
    name: default
    entrypoint: rungway.deployments:reap
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: reap}]
    parameters: *reap
  - <<: *pool
    name: default
    entrypoint: rungway.deployments:ladder
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: ladder}]
    parameters: *ladder
  - <<: *pool
    name: classical-floor
    entrypoint: rungway.deployments:train_rung
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: classical-floor}]
    parameters: *train-rung
  - <<: *pool
    name: frozen-probe
    entrypoint: rungway.deployments:train_rung
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: frozen-probe}]
    parameters: *train-rung
  - <<: *pool
    name: lora
    entrypoint: rungway.deployments:train_rung
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: lora}]
    parameters: *train-rung
  - <<: *pool
    name: full-ft
    entrypoint: rungway.deployments:train_rung
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: full-ft}]
    parameters: *train-rung
  - <<: *pool
    name: default
    entrypoint: rungway.deployments:reconcile
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: reconcile}]
    parameters: *reconcile
  - <<: *pool
    name: default
    entrypoint: rungway.deployments:smoke
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: smoke}]
    parameters: *smoke
  - <<: *pool
    name: default
    entrypoint: rungway.deployments:sweep
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: sweep}]
    parameters: *sweep
  - <<: *pool
    name: default
    entrypoint: rungway.deployments:label
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: label}]
    parameters: *label
  - <<: *pool
    name: default
    entrypoint: rungway.deployments:drift
    push: [rungway.deployments.keep_edits: {<<: *step, deployment: drift}]
    parameters: *drift

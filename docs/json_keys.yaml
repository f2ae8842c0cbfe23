# The keys that `--json` prints. docs/generate.py makes the reference from this file, and tests/json_keys.py fails any
# test whose command prints a key that is not here.
#
# A key has a description, or else a mapping: `_` describes it, `_shape` names one of the shapes at the end whose keys
# it has too, and the other entries are its own keys. `_commands` lists the commands that print a document.

documents:
  A ladder:
    _commands: [run, demo, resume]
    _shape: ending
    metric: The metric that decides.
    cross_validated: If true, there are no test rows, and held-out rows take their place in every key.
    agreement: If true, the rows that score are model-labelled, and every score is agreement with the teacher.
    recommended: The cheapest rung that is not reliably worse than the best on the validation rows.
    verdict: The text of `entries`, as the terminal shows it.
    entries:
      _: The verdict's parts.
      title: Ship, Teacher, Next or Retrain.
      lines: Its sentences.
      command: A command that runs as it stands, or `null`.
    ship: {_: "The shipped model, or `null`.", _shape: shipped model}
    baseline:
      _: What always answering the most common label scores on the same rows.
      _shape: scores
      label: That label.
    advice:
      _: What each next step should add. A `gain` is `null` where the rows cannot tell.
      next: "`corrected_labels`, `dearer_rung`, `more_labels`, `nothing` or `cannot_tell`."
      text: That advice in words.
      command: The command that follows it.
      more_labels:
        _: Twice the labels.
        rows: How many rows that comes to.
        gain: What they should add.
        expected_score: The score that they should give.
        held_out_score: The held-out score that they should give.
        curve: The learning curve, as `rows` and `score`.
      corrected_labels:
        _: Correcting the labels that are likely wrong.
        likely_wrong: How many there are.
        checked_rows: How many rows were checked.
        gain: What correcting them should add.
      dearer_rung:
        _: The next, more expensive rung.
        rung: Its name, or `null` if none is left.
        last_gain: What the last step up added.
        gain: What it should add.
    rungs:
      _: Each rung, with its test scores over all its cells.
      _shape: scores
      rung: Its name.
      status: "`completed`, `failed`, `cancelled` or `skipped`."
      reason: Why it was skipped.
      cost_usd: What it cost.
      price_usd: The same, without machines that never started.
      seconds: How long it took.
      train_rows_per_s: Training rows over the time of the optimiser's steps, or of a linear rung's features and fit.
      model_dir: Its own model, or `null` once that is pruned.
      model_metrics: That model's test scores.
      validation: Its validation scores.
      gain: {_: Its gain over the rung below., _shape: gain}
    model: The encoder.
    encoders:
      _: The encoders that were tried, with the winner first.
      name: Its name.
      revision: Its revision on the Hub.
      score: Its score in the trial.
      gain: Its difference from the winner.
      interval: The 95% interval of that difference.
      latency_ms: Its time for one text.
      passed_over: Why it was skipped, or `null`.
    cells: The number of cells that hold rows out.
    unlabelled_rows: The rows that have no label.
    api_calls: The calls to a teacher.
    teacher:
      _: The teacher, or `null`. Its scores are `null` unless it has answered rows that a person has labelled.
      _shape: scores
      name: Its name.
      model_labelled_rows: The rows that have its label.
      corrected_rows: Those of its labels that a person has corrected.
      cost_usd: What its labels cost.
      usd_per_1000_texts: What it would cost in the model's place.
      break_even_texts: The number of texts after which the model has paid for itself.
      test_rows: The test rows that it has answered.
      has_all_test_rows: Whether those are all of them.
      gain: {_: Its gain over the model., _shape: gain}
    report: The run's page.

  A teacher's labels:
    _: A run prints this if it stops before its labels are bought.
    _commands: [label, run, resume]
    _shape: ending
    teacher: Its name.
    api_calls: The calls that were sent.
    unclear_calls: Those whose cost is unknown, and is booked at their bound.
    rows: The rows that were written.
    out: The sheet.
    picked: The number of rows for each reason.
    rows_without_a_label: The rows to which it gave none of the classes.
    failed_rows: The rows whose calls failed.
    first_failure: The first such failure.
    unasked_rows: The rows that it was not asked about.
    capped: Whether a cap stopped it.
    classes: The classes.

  A command's run:
    _commands: [exec, resume]
    _shape: ending
    outputs: The folder of its results.

  A smoke run:
    _commands: [smoke, resume]
    _shape: ending
    smoke: >-
      `device`, `precision`, `attention`, `load_s`, `steps`, `step_median_s`, `step_p95_s`, `tokens_per_s`,
      `peak_memory_mb`, `first_loss` and `last_loss`.

  A sweep or a map:
    _commands: [sweep, map, resume]
    _shape: ending
    completed: The number of trials or items that are done.
    failed: The number that failed.
    unfinished: The number that are left.
    outputs: The folder of their results.
    table: The CSV that lists them.
    metric: What a sweep ranks by.
    best: The `id` of a sweep's best trial, or `null`.
    trials: {_: "A sweep's trials, ranked.", _shape: trial or item}
    failures: {_: A map's first 100 failures., _shape: trial or item}

  A plan:
    _commands: [plan]
    rungs:
      _: Each rung. With a teacher, it is empty.
      rung: Its name.
      offers:
        _: The offers, in the order in which they would be tried.
        provider: The provider.
        gpu: The kind of GPU.
        gpu_count: The number of GPUs.
        datacenter: The place.
        stock: The provider's hint of its stock.
        hourly_usd: The rate of the whole machine.
        live_price: Whether that rate is from the provider, and not from a dated table.
        unfit: Why it cannot do the job, or `null`.
        expected_s: The expected time.
        range_s: Its range.
        expected_usd: The expected cost.
        range_usd: Its range.
        worst_case_usd: The most that the first lease could cost.
        source: What the estimate rests on.
        taken: Whether a run would try it first.
        cheapest: Whether it is the cheapest for the whole job.
    expected_usd: The expected cost. With a teacher, it leaves out the rungs.
    high_usd: The top of the ranges, or `null` with a teacher.
    worst_case_usd: Where the caps would stop it.
    room_usd: What the tightest cap has free.
    left_usd: What would be left after `high_usd`, or `null` with a teacher.
    unlabelled_rows: The rows that have no label.
    windows: The windows in which the texts are read. It is absent with a teacher.
    teacher: >-
      If there is one: `target`, `model`, `host`, `leaves_this_machine`, `wanted_rows`, `rows` (those that the caps
      should reach), `examples`, `expected_usd`, `every_row_usd`, `most_usd`, `is_paid` and `notes`.
    notes: Warnings and advice.

  A dataset:
    _commands: [inspect]
    rows: The labelled rows.
    text_columns: The columns of the text.
    text_column: The first of those.
    pair_column: The column of a pair's second text.
    label_columns: The columns of the labels.
    label_column: The first of those.
    multi_label: Whether a text may have several labels.
    scores: For scores, their `lowest`, `highest`, `centre`, `spread` and `is_whole`. Otherwise `null`.
    labels: The number of rows of each label.
    test_labels: The same, for your own test rows.
    rows_without_labels: In multi-label data, the rows to which no label applies.
    picked_rows: The rows that only train.
    model_labelled_rows: The rows that a teacher has labelled.
    unlabelled_rows: The rows that have no label yet.
    validation_rows: Your own validation rows.
    test_rows: Your own test rows.
    unknown_rows: For each split, the rows that have the unknown label.
    duplicates: "`rows`, `near_copies`, `conflicting_texts` and `examples`."
    leakage: "What your own test rows share with the training rows: `test_rows`, `near_copies` and `examples`."
    lengths: The `min`, `median`, `p95` and `max` of `words` and of `characters`.
    long_texts: "`max_length`, the `rows` that are longer, and their `windows`."
    splits: For each `cell`, its `group`, and the rows in `train`, `validation`, `test` and `leaked`.
    notes: What was guessed or left out.
    problems: What would stop a run.

  A sheet to fill in:
    _commands: [label]
    rows: The rows that were written.
    out: The sheet, or `null` if no row was left to pick.
    picked: The number of rows for each reason.
    labelled_rows: The rows that have a label.
    unlabelled_rows: The rows that have none.
    waiting_rows: The rows of earlier sheets that are not answered yet.
    classes: The classes so far.
    standing:
      _: How the model so far does, or `null` before the first label.
      _shape: scores
      metric: The metric.
      random_rows: The rows that score.
      agreement: Whether those are model-labelled.
      gain: What another batch should add.
      gain_metric: The metric of that gain.
      changed_answers: The share of the answers that the newest labels changed.
      advice: "`go_on`, `stop` or `cannot_tell`."

  An audit:
    _commands: [audit]
    rows: The rows that were checked.
    suspects: The rows that were written.
    likely_wrong: Those with a doubt above 0.5, or `null` for scores.
    unlabelled_rows: The rows that have no label.
    out: The sheet.

  Predictions:
    _commands: [predict]
    rows: The rows that were written.
    out: The file.

  A new rule:
    _commands: [threshold]
    run_id: The run.
    ship: {_: The model with its new rule., _shape: shipped model}
    report: The run's page.

  An evaluation:
    _: Its scores are those of the rows that the model has not seen.
    _commands: [evaluate]
    _shape: scored rows
    model_dir: The model.
    all_rows: {_: The same for every row., _shape: scored rows}
    distinct_rows: The number of different unseen texts.
    families: The unseen texts, with each one's near copies counted as one.
    seen_in_training: The rows that the model was trained on, or `null` if it cannot recognise them.
    near_copies: Near copies of its training rows, or `null` unless the model is in its run.
    seen_origins: The file and line of the first 100 seen rows.
    model_labelled_rows: The rows that a teacher has labelled.
    metric: The metric that decides.
    positive_label: With two classes, the one that AUROC and AUPRC score.
    promise_contradicted: Whether the rows contradict the model's promise.
    worst_classes: Each one's `label`, `precision`, `recall`, `f1` and `support`.
    by: The column of `--by`.
    slices:
      _: Each value of that column, up to the 1,000 with the most mistakes.
      _shape: scored rows
      value: The value, which is empty for blank cells.
      all_rows: {_: The same for all its rows., _shape: scored rows}
    against: The scores of the model of `--against`.
    gain: {_: The gain over that model., _shape: gain}
    replace: Whether to replace that model.
    verdict: The result in words.
    notes: Warnings.
    report: The page.

  Drift:
    _commands: [drift]
    changed: Whether any signal has changed.
    verdict: The result in words.
    rows: The texts.
    rows_without_text: The rows that were left out.
    sampled_rows: The texts that the model read.
    held_out_rows: The rows that they were compared with.
    signals:
      _: Each comparison.
      name: "`answers`, `confidence`, `length`, `words`, `repeats` or `distance`."
      changed: Whether it has changed.
      share: The share of the new texts that show the signal.
      expected: That share among the held-out rows.
      text: The comparison in words.
    strangest: The places in the file of the most unusual texts.
    command: The command that draws a sample to label.
    report: The page.

  An export:
    _commands: [export]
    format: The format.
    model_dir: The original.
    out: The export.
    agreement: The share of the texts on which the two give the same answer, with about the same confidence.
    rows: The number of those texts.
    confidence_gap: The mean difference of their confidences.
    latency_ms: The export's median time for one text.
    size_mb: Its size.
    promise: >-
      `null` unless an int8 export has a cutoff of its own. Then `original_cutoff`, `cutoff`, `margin` (in log-odds),
      `original_answers`, `answers`, `coverage_cost`, `verifying_texts` and `extra_answers`.
    text: The result in words.

  A page:
    _commands: [report]
    run_id: The run, or `null` for the project.
    report: The page.

  A new project:
    _commands: [init]
    project: Its folder.
    config: Its `rungway.yaml`.

  The server:
    _: It is printed once the server is ready.
    _commands: [serve]
    api_url: The address of the API.
    ui_url: The address of the UI.
    password: The password of both.
    schedules: The schedules of `rungway.yaml`.
    deployments: The deployments that were registered.
    did_not_fit: Those that the server refused.
    notes: What `serve` said of either.

  The runs:
    _commands: [runs]
    runs: Each one's `run_id`, `name`, `kind`, `status`, `cost_usd`, `created_at`, `subject`, `model_dir` and `error`.

  A cancelled run:
    _commands: [cancel]
    run_id: The run.
    status: How it stands now.
    cost_usd: What it has cost.
    leases: What was done with the leases that had no controller.

  What is billing:
    _commands: [status]
    leases:
      _: The leases that are not settled.
      lease: Its name.
      run_id: Its run.
      target: The rung or command that it is booked to.
      provider: The provider.
      place: The provider and the machine, in words.
      gpu: The kind of GPU.
      gpu_count: The number of GPUs.
      datacenter: The datacenter.
      api_calls: A teacher's calls, or `null` for a machine.
      state: Its state, in words.
      billing: Whether its machine may still bill.
      has_controller: Whether a live process is driving it.
      hourly_usd: Its rate.
      storage_daily_usd: What its storage costs a day.
      accrued_usd: Its cost so far.
      reserved_usd: Its reservation.
      deadline: When it must end.
      seconds_left: The time until then.
    hourly_usd: The sum of the rates that are billing.
    waiting_runs: The runs that are starting, waiting for money or between leases.
    staged: Staged data, each with `where`, `what`, `bytes`, `monthly_usd` and `last_used`.
    problems: Damaged records.
    unchecked: Each cloud, team store or project that could not be asked.

  What was reaped:
    _commands: [reap]
    leases: Each `lease`, with its `run_id`, the `action` and the `reason`.
    ledger_error: Why the ledger could not be written, or `null`.
    unchecked: Each cloud, team store or project that could not be asked.

  What was pruned:
    _commands: [prune]
    items: Each has `where`, `what`, `bytes` and `deleted`. A run's also has `run_id` and `paths`.
    kept: What was kept, and why.
    freed_bytes: The space that was freed.
    unchecked: Each cloud that could not be asked.

  Prices and stock:
    _commands: [gpus]
    providers: Each `provider`, with its `gpu_count`, `datacenters`, `gpus`, `suggested_order` and `notes`.

  Checks:
    _commands: [doctor]
    checks: Each one's `name`, `result` and `detail`.

  The ledger's totals:
    _commands: [ledger check, ledger show, ledger add, ledger import]
    rows: The number of rows.
    total_usd: What is spent.
    held_usd: What open leases have reserved.
    level: "`ok`, `review`, `soft-cap` or `hard-cap`."
    hard_cap_usd: The hard cap.
    period: "`project` or `month`."
    entries: From `show`, the rows.
    targets: From `show`, the spend on each target.
    added: From `import`, the number of new rows.
    added_usd: Their cost.
    already_booked: The number of records that were there already.
    unknown_cost: The records that have no cost, and were not booked.

  A decision:
    _commands: [ledger approve, ledger restart]
    approved_usd: From `approve`, the amount.
    spent_before_usd: From `restart`, what had been spent.
    decisions: The file of decisions.

  Bills:
    _commands: [ledger reconcile]
    leases: Each `lease`, with its `estimate_usd`, `billed_usd` and `state`.
    drift_usd: The bills' sum, less that of their estimates.

shapes:
  ending:
    _: Every command that starts a run has these keys, except that `--detach` leaves out `exit_code` and `error`.
    run_id: The run.
    status: How it ended, as under [Exit codes](exit-codes.md). It is `collected` if `resume` found no folder for the run.
    seconds: The time of its leases. A ladder, a sweep or a map has it only until it has results.
    exit_code: The command's exit code.
    error: The message, or `null`.
    cost_usd: What the gate counts for the run, plus what its open leases have cost so far.
    pid: With `--detach`, the process in the background.
    format_version: The version of a ladder's, a sweep's or a map's results.

  scores:
    _: A score that the rows do not define is absent or `null`.
    metrics: >-
      `accuracy` and `macro_f1`; `micro_f1` for multi-label data; `auroc` and `auprc` if either is the metric, or in
      `evaluate` with two classes. For scores: `spearman`, `mae`, and `kappa` for whole grades.
    intervals: The 95% interval of each.

  gain:
    _: It is paired, on the same rows.
    over: What it is measured against.
    value: The difference in the metric.
    interval: Its 95% interval.

  shipped model:
    _: Its scores are on the test rows.
    _shape: scores
    name: Its parts.
    model_dir: Its folder.
    test_rows: The rows that scored it.
    calibration_error: The expected calibration error of its answers.
    latency_ms: Its median time for one text on this machine.
    size_mb: Its size, with the encoders that it refers to.
    seconds: How long shipping took.
    gain: {_: Its gain over the rung that did best on validation., _shape: gain}
    over_baseline: {_: Its gain over the baseline., _shape: gain}
    rule:
      _: Its decision rule, or `null`.
      _shape: rule
      held_out_rows: The rows that set it. With `max_fpr`, only those without the label.
      held_out_unknown: Those of them that have the unknown label.
      cutoff: The least probability for the positive label, or 0 if the rule has no such cutoff.
    offered_rules: The usual rules that its rows can promise, each with what is `asked`, a `text` and its `metrics`.
    groups: Each held-out group's `value`, `rows`, `metrics` and `intervals`.
    without_near_copies: If your own test file has near copies, the `rows`, `metrics` and `intervals` of the others.
    earlier: With `--extends`, the `run`, `rows`, `score`, `earlier_score`, `gain`, `interval` and any `problem`.
    score_intervals: For scores, their `coverage` of the test rows, its `interval`, and their mean `width`.
    long_texts: How long texts are read, in words, or `null`.
    notes: Warnings.

  rule:
    _: It has the bounds that were asked for, and their result.
    min_precision: As asked.
    max_fpr: As asked.
    max_abstain: As asked.
    positive: As asked.
    shortfall: Why it is not promised, or `null`.
    text: The result in words.
    metrics: >-
      `precision`, with `coverage` or with `recall` and `fpr`. With unknown rows, also `unknown_turned_away` and
      `in_scope_accuracy`.
    intervals: The 95% interval of each.

  scored rows:
    _: These describe some rows of an evaluation.
    _shape: scores
    rows: The number of rows.
    unknown_rows: The rows that have the unknown label.
    score_intervals: For scores, their `coverage`, its `interval`, and their mean `width`.
    rule:
      _: The decision rule on these rows, or `null`.
      _shape: rule
      contradicted: Whether they contradict its promise.
      on_covered_lengths: If some texts are longer than the promise covers, the rates of the others.

  trial or item:
    _: It is one unit of a sweep or a map.
    id: Its folder's name.
    values: Its values.
    status: How it ended.
    seconds: How long it took.
    cost_usd: Its share, by time, of its machine's cost.
    error: Why it failed, or `null`.
    score: A trial's score.

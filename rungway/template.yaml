# Every key is optional, and each is shown at its default. Paths are relative to this file.

data:
  # Labelled text: CSV, TSV, JSON, Parquet, .xlsx or fastText, packed or not; a folder; or hf://OWNER/NAME.
  # A folder may hold a folder for each class.
  train: null
  test: null                # Your own test file. Without one, test rows are split off.
  validation: null          # Your own validation file. Without one, validation rows are split off.
  labels: null              # A sheet of labels to lay over the data, or a folder of sheets.
  # The classes that a sheet may name: one on each line, a table with label and description, or a model.
  classes: null
  split_column: null        # The column that says train, validation or test for each row.
  extends: null             # An earlier run, whose rows keep the side that they had.
  text_column: null         # The column that holds the text, or several to join. It is found by name unless you set it.
  pair_column: null         # The column that holds the second text of a pair.
  label_column: null        # The column that holds the label; or with multi_label, a 0/1 column for each label.
  multi_label: false        # A text may have any number of labels.
  # The labels are numbers to predict, such as stars or similarities.
  # With false, any numbers are classes.
  scores: null
  label_separator: null     # What stands between the labels in a cell. It is found out unless you set it.
  no_header: false          # The first row is data, and the columns are called 1, 2 and so on.
  skip_empty: false         # Leave out rows that lack their text or their label, in place of refusing them.
  skip_label: null          # A label to leave out, or several.
  unknown_label: null       # The label of rows that belong to no class, and should be turned away.
  # The share of rows to test on. With 0, the model learns from every row and its score is cross-validated.
  test_fraction: 0.2
  validation_fraction: null # Unless you set it: a fifth of a small set, and 1,000 rows or 5% of a larger one.
  folds: null               # Cross-validate over this many stratified folds.
  group_column: null        # Score on groups that the model has not seen, by this column.
  split_seed: 42
  encoding: null            # The data's encoding, if it has no byte order mark and is not UTF-8 or Windows-1252.

# An encoder on the Hugging Face Hub, a folder, A,B to compare them, or auto (default).
# auto tries a few encoders and goes on with the best. On the Hub, give NAME or NAME@REVISION, such as
# answerdotai/ModernBERT-base.
model: auto
# How long encoders are tried for; and again, how long a second one may take to embed all rows.
auto_minutes: 5
rungs: [classical-floor, frozen-probe, lora] # The rungs to train: any of classical-floor, frozen-probe, lora, full-ft.
seeds: [42]                 # Train once for each seed.
# What the verdict goes by: macro_f1, accuracy, auroc, auprc, or micro_f1 for multi-label data. With scores, it is
# spearman, or kappa for whole grades.
metric: macro_f1
ship: true                  # End with a blended, refitted and calibrated model.
max_latency_ms: null        # The most milliseconds that the shipped model may take for one text, on this machine.
# The shipped model learns from the labels' names too, if they are words and the rows are few.
label_names: true

# The shipped model's decision rule. `rungway threshold` changes it without training.
min_precision: null         # Answer as many texts as possible at this precision, as in 0.98.
# Abstain on at most this share of the texts, the least sure ones.
# With an unknown_label, it is 0.02 unless you set a rule.
max_abstain: null
max_fpr: null               # Give the positive label to at most this share of the other texts.
positive: null              # The one label that max_fpr or min_precision is about.

recipe:
  epochs: null              # Unless you set it: 2, or up to 6 where the rows are few.
  max_length: 8192          # In tokens, within the model's limit. At 8192, a sentence model keeps its own length.
  learning_rate: null       # Unless you set it: 1.0e-3 for lora, and 1.0e-4 for full-ft.
  warmup_fraction: 0.1
  weight_decay: 0.01
  max_grad_norm: 1.0
  class_weights: true       # Balance the classes.
  lora_r: 8
  lora_alpha: 16
  lora_dropout: 0.1
  tfidf_features: 15000     # This many for words, and again for characters.
  tfidf_c: null             # The inverse regularisation of classical-floor: 10, and cross-validated for shipping.
  probe_c: null             # The inverse regularisation of frozen-probe, with the same default.
  attention: torch_flash    # It falls back to sdpa, then eager. flash_attention_2 is tried first if you name it.
  batching: length          # With table in place of length, the device's batch_table row is run literally.
  checkpoint_seconds: 300.0
# How to read a text that is too long for the encoder: by its first window, the mean of its windows, or the strongest
# (max). With auto, held-out rows choose.
long_texts: auto

# The machines to use, which are tried in order.
compute:
  - {provider: local, hourly_rate_usd: 0}
  # - {provider: runpod, gpu_order: [NVIDIA A100-SXM4-80GB], datacenters: [US-MD-1], max_hourly_usd: 2.50}
  # - {provider: modal, gpu_order: [L4, A10]}
  # - {provider: ssh, host: my-gpu-box}
gpus: null                  # The number of GPUs in each machine. Default: 1. null leaves it to each entry's own `gpus`.

# How a device splits each step's 32 rows.
# Write it as in {RTX 4070: {per_device: 2, grad_accum: 16}}.
batch_table: {}
cells_per_gpu: null         # The most cells or trials side by side on a GPU. null goes by memory and cores.
allow_cpu: false            # Start your own command even if its torch cannot use a rented GPU.
keep_data_days: 7           # `reap` deletes data that --data staged on a cloud, once it is unused for this long.
upload_mb_per_s: 50         # Your link at its best. An upload that would outlast its lease even so is refused.
max_runtime_hours: 24       # The longest that one lease may last.
no_progress_minutes: 30     # A trainer that is silent for this long is stopped.
strategy: ordered           # How to choose offers: ordered, cheapest for the whole job, or fastest.
target_score: null          # Stop the ladder at the first rung that reaches this on validation.
stop_without_gain: false    # Stop the ladder at a rung that is not reliably better than all below it.
before_full_ft: nothing     # What full-ft waits for: nothing, smoke, or approval in the Prefect UI.
# Where results go after teardown: a folder, a URL such as s3://BUCKET/runs, or hf://OWNER/NAME.
copy_to: null

sweep:
  # The values to try for each setting. LOW..HIGH and log:LOW..HIGH are ranges.
  # Write them as in {learning_rate: [1e-4, 3e-4], lora_r: "log:4..64"}.
  values: {}
  rung: lora                # The rung whose recipe is varied. Default: lora.
  samples: null             # Draw this many trials, in place of the whole grid.
  seed: 0                   # The seed of that draw.
  max_parallel: 1           # How many machines work at once.

teacher:
  model: null               # A language model to buy labels from. Your texts are sent to its host.
  # The teacher's OpenAI-compatible API, as in http://localhost:8000/v1. Default: OpenAI's or Anthropic's.
  url: null
  # The teacher's dollars for a million tokens, in and out, as in 0.10,0.40. Default: its list price.
  price: null
  key_block: null           # A Prefect Secret block with the key for that url, in place of an environment variable.
  examples: 10              # How many similar rows that a person has labelled are shown with each text.
  max_characters: 4000      # A longer text is cut here before it is sent.
  max_output_tokens: 2000   # The limit on the reply of a model that reasons before it answers.
  parallel: 8               # The most calls at once.
  timeout_seconds: 120      # A call that is silent for this long is booked at its bound.

# These are for `rungway serve` and `prefect deploy`. A scheduled run spends without asking.
# Leave out `rung` to run the ladder.
schedules:
  # - {name: nightly, rung: lora, cron: "0 2 * * *", timezone: UTC, skip_unchanged: true, parameters: {cap_usd: 2}}
  # - {name: hourly, rung: classical-floor, every_minutes: 60, active: false}
deployments: null           # Register only these after reap, as in ladder,lora. Default: all.

budget:
  # The most that one run may spend in all, in dollars. The project's caps still apply.
  # --cap overrides it.
  run_cap_usd: 125
  rung_caps_usd: {frozen-probe: 40, lora: 60, full-ft: 100, smoke: 5}
  wait_minutes: 30          # How long to wait for money that other runs are holding.
  # These six are the project's. No flag, --config file or flow parameter can change them.
  review_usd: 80            # From here on, there is a warning.
  soft_cap_usd: 125         # Past this, renting needs `rungway ledger approve`.
  hard_cap_usd: 200         # Over this, the gate fails the run.
  period: project           # What the thresholds count: project or month.
  store: null               # The database of a team's one budget: postgresql://USER@HOST/DATABASE.
  store_block: null         # A Prefect Secret block with its password. Without one, set RUNGWAY_STORE_PASSWORD.

data: {train: prompts.csv, validation_fraction: 0.45}    # model-written and model-labelled rows
model: answerdotai/ModernBERT-base
rungs: [classical-floor, frozen-probe, lora, full-ft]
recipe: {epochs: 2}
metric: auprc
positive: injection
max_fpr: 0.01

compute:
  - provider: runpod
    gpu_order: [A100 SXM, A100 PCIe, H100, L40S]
    datacenters: [US-WA-1, US-CA-2]
    max_hourly_usd: 4

budget:
  rung_caps_usd: {frozen-probe: 40, lora: 60, full-ft: 100}
  hard_cap_usd: 200
  period: month

schedules:
  - {name: weekly, cron: "0 3 * * 1", skip_unchanged: true, parameters: {cap_usd: 20}}

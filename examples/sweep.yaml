# Four trials of LoRA, ranked on validation.
sweep:
  rung: lora
  values:
    learning_rate: [1e-4, 1e-3]
    lora_r: [4, 16]

# Messages to an invented meal-kit service, by intent. The texts are model-written and model-labelled.
data: {train: messages.csv, validation_fraction: 0.25}
model: sentence-transformers/all-MiniLM-L6-v2
rungs: [classical-floor, frozen-probe, lora, full-ft]
# A few hundred rows make only 11 steps an epoch, so train for longer than the default 2 epochs.
recipe: {epochs: 3, learning_rate: 2.0e-4}

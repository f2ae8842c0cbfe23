# Messages to an invented meal-kit service, by intent. The texts are model-written and model-labelled.
data: {train: messages.csv, validation_fraction: 0.25}
model: sentence-transformers/all-MiniLM-L6-v2
rungs: [classical-floor, frozen-probe, lora, full-ft]

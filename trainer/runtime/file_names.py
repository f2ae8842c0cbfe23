"""What the files in a model's folder are called."""

MODEL_FILE = "classifier.json"
PARTS_FOLDER = "parts"
HEAD_FILE = "head.safetensors"
DENSE_FILE = "dense.safetensors"
"""It holds the weights of `Pooling.layers`. A job's inputs have it too."""
ADAPTER_FOLDER = "adapter"
ENCODER_FOLDER = "encoder"

"""An image classifier for `rungway exec --resumable`. It checkpoints each epoch, and goes on from there.

The images are the 8 x 8 digits that come with scikit-learn (Alpaydin and Kaynak, UCI Machine Learning Repository).
"""

import argparse
import json
import os
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--learning-rate", type=float, default=3e-3)
asked = parser.parse_args()
outputs, checkpoint = Path(os.environ["RUNGWAY_OUTPUT_DIR"]), Path(os.environ["RUNGWAY_CHECKPOINT_DIR"], "last.pt")

device = "cuda" if torch.cuda.is_available() else "cpu"
digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32, device=device).unsqueeze(1) / 16
labels, held_out = torch.tensor(digits.target, device=device), 300

torch.manual_seed(0)
layers = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(512, 10)
model = nn.Sequential(*layers).to(device)
optimizer, done = torch.optim.AdamW(model.parameters(), asked.learning_rate), 0
if checkpoint.exists():
    saved = torch.load(checkpoint, map_location=device, weights_only=True)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["epochs"]
    print(f"resuming after epoch {done}")

for epoch in range(done + 1, asked.epochs + 1):
    torch.manual_seed(epoch)
    for batch in (held_out + torch.randperm(len(images) - held_out)).split(32):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")
    # Rungway never downloads a name that ends in .partial, so the checkpoint is whole whenever it is seen.
    partial = checkpoint.with_suffix(".partial")
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epochs": epoch}, partial)
    partial.replace(checkpoint)

accuracy = (model(images[:held_out]).argmax(1) == labels[:held_out]).float().mean().item()
torch.save(model.state_dict(), outputs / "model.pt")
(outputs / "metrics.json").write_text(json.dumps({"accuracy": accuracy}))
print(f"held-out accuracy {accuracy:.3f}")

"""Secure Cloud prices as last published, for planning without a key. They move too fast to compute a cap from."""

from providers.runpod.catalog import Catalog
from providers.runpod.settings import RunPodSettings

PRICES_DATE = "2026-08 to 2026-11"
# Display name, GB of memory, dollars an hour.
PRICES = {
    "NVIDIA A100-SXM4-80GB": ("A100 SXM", 80, "1.79"),
    "NVIDIA A100 80GB PCIe": ("A100 PCIe", 80, "1.79"),
    "NVIDIA H100 80GB HBM3": ("H100 SXM", 80, "3.99"),
    "NVIDIA H100 NVL": ("H100 NVL", 94, "3.19"),
    "NVIDIA H100 PCIe": ("H100 PCIe", 80, "2.89"),
    "NVIDIA H200": ("H200 SXM", 141, "4.59"),
    "NVIDIA L4": ("L4", 24, "0.49"),
    "NVIDIA RTX A6000": ("RTX A6000", 48, "0.53"),
    "NVIDIA GeForce RTX 4090": ("RTX 4090", 24, "0.74"),
    "NVIDIA GeForce RTX 5090": ("RTX 5090", 32, "0.99"),
}


def dated_catalog(settings: RunPodSettings) -> Catalog:
    place = settings.datacenters[0]
    listed = [{"id": place, "availability": "UNKNOWN"}]
    gpus = {
        gpu: {"name": name, "memory": memory, "price": {"secure": price}, "dataCenters": listed}
        for gpu, (name, memory, price) in PRICES.items()
    }
    return Catalog(settings.model_copy(update={"datacenters": [place]}), gpus, {place: {}}, None)

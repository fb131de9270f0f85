#!/usr/bin/env python3
"""Keeps a GPU busy, and prints what nvidia-smi says meanwhile, under the names of rprof's tracks."""

import subprocess
import time

import torch

TRACKS = {
    "utilization.gpu": "Busy",
    "utilization.memory": "Memory busy",
    "memory.used": "VRAM used",
    "power.draw": "Power",
    "temperature.gpu": "Temperature",
    "clocks.sm": "Clock",
    "clocks.mem": "Memory clock",
}
matrix = torch.randn(8192, 8192, device="cuda")


def load(until):
    while not until():
        (matrix @ matrix).sum().item()


start = time.monotonic()
load(lambda: time.monotonic() > start + 4)
query = ["nvidia-smi", "-i", "0", "--format=csv,noheader,nounits", "--query-gpu=" + ",".join(TRACKS)]
asking = subprocess.Popen(query, stdout=subprocess.PIPE, text=True)
load(lambda: asking.poll() is not None and time.monotonic() > start + 6)
for name, value in zip(TRACKS.values(), asking.stdout.read().split(","), strict=True):
    print(f"{name}={float(value) * (1 << 20 if name == 'VRAM used' else 1)}")

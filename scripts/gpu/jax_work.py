"""Runs one fused kernel 100 times; with an argument, 20 more times under JAX's own profiler, which it counts."""

import gzip
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

wave = jax.jit(lambda angles: jnp.sin(angles))
angles = jnp.ones(1 << 20)
for _ in range(100):
    angles = wave(angles)
angles.block_until_ready()
if sys.argv[1:]:
    with jax.profiler.trace("jax-trace", create_perfetto_trace=True):
        for _ in range(20):
            angles = wave(angles).block_until_ready()
    events = gzip.decompress(next(Path("jax-trace").rglob("perfetto_trace.json.gz")).read_bytes())
    print(f"seen={events.count(b'kernel_details')}")

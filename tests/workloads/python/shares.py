"""Three quarters of its time are under one line of `step`, and one quarter under another."""


def count(steps: int) -> None:
    for _ in range(steps): pass  # fmt: skip  # noqa: E701


def step(steps: int) -> None:
    count(3 * steps)  # three quarters
    count(steps)  # one quarter


size = 1
for _ in range(300):
    # Sizes vary, so that the loop cannot keep step with a sampler.
    size = size * 75 % 65537
    step(10000 + size)

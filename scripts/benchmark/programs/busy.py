"""A second or two in the interpreter and in its C modules."""

import json
import re
import zlib

rows = [{"id": number, "text": str(number) * 5} for number in range(300_000)]
for _ in range(3):
    text = json.dumps(rows)
    json.loads(text)
    zlib.compress(text.encode())
    re.findall(r"\d+", text)

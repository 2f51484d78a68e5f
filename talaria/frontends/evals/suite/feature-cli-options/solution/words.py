import argparse
import json
from collections import Counter

parser = argparse.ArgumentParser(description="Count the words of a file.")
parser.add_argument("file")
parser.add_argument("--top", type=int)
parser.add_argument("--json", action="store_true")
options = parser.parse_args()
if options.top is not None and options.top < 1:
    parser.error("--top must be at least 1")
with open(options.file, encoding="utf-8") as file:
    counts = Counter(file.read().lower().split())
ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[: options.top]
if options.json:
    print(json.dumps(dict(ranked)))
else:
    for word, count in ranked:
        print(count, word)

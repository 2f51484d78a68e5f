import argparse
from collections import Counter

parser = argparse.ArgumentParser(description="Count the words of a file.")
parser.add_argument("file")
options = parser.parse_args()
with open(options.file, encoding="utf-8") as file:
    counts = Counter(file.read().lower().split())
for word, count in counts.most_common():
    print(count, word)

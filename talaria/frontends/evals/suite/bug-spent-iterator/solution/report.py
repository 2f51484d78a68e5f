import sys

from reading import amounts


def summarise(lines):
    values = list(amounts(lines))
    total = sum(values)
    count = len(values)
    return {"count": count, "total": total, "mean": total / count if count else None}


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        print(summarise(file))

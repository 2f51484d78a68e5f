import sys

from reading import amounts


def summarise(lines):
    values = amounts(lines)
    total = sum(values)
    count = len(list(values))
    return {"count": count, "total": total, "mean": total / count}


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        print(summarise(file))

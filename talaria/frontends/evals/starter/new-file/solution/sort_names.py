with open("names.txt") as file:
    for name in sorted(file.read().splitlines()):
        print(name)

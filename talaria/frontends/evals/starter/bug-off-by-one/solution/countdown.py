def countdown(start):
    numbers = []
    current = start
    while current > 0:
        numbers.append(current)
        current -= 1
    return numbers

def countdown(start):
    numbers = []
    current = start
    while current > 1:
        numbers.append(current)
        current -= 1
    return numbers

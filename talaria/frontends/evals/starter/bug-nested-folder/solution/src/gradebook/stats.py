def highest(marks):
    return max(marks)


def average(marks):
    if not marks:
        return 0
    return sum(marks) / len(marks)

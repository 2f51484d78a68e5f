def highest(marks):
    return max(marks)


def average(marks):
    return sum(marks) / len(marks)

from shapes import calc

print("The floor is", calc(4, 5), "square metres")

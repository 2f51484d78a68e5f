from shapes import rectangle_area

print("The floor is", rectangle_area(4, 5), "square metres")

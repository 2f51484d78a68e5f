def calc(width, height):
    return width * height

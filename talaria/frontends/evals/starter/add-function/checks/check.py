import sys

sys.path.append(".")  # last, so that no file here stands in for a standard module

from temperature import to_celsius, to_fahrenheit

for celsius, fahrenheit in [(0, 32), (100, 212), (-40, -40), (37.5, 99.5)]:
    assert abs(to_celsius(fahrenheit) - celsius) < 0.01
    assert abs(to_fahrenheit(celsius) - fahrenheit) < 0.01
print("all checks passed")

from rates import convert

print(convert(10, to="EUR"), convert(10, to="JPY"))

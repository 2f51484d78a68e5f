from pets import describe

print(describe("Rex", 3))
print(describe("Tom", 11))

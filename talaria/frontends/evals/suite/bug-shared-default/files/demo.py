from shop.checkout import checkout

print(checkout("Ada", [("tea", 300)]))
print(checkout("Bo", [("jam", 450)]))

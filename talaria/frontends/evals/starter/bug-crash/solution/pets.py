def describe(name, age):
    return name + " is " + str(age) + " years old"

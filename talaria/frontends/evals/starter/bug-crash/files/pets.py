def describe(name, age):
    return name + " is " + age + " years old"

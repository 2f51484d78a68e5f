def amounts(lines):
    return (
        float(line)
        for line in map(str.strip, lines)
        if line and not line.startswith("#")
    )

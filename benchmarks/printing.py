"""Tables as the docs hold them."""


def table(columns, rows):
    for line in (columns, ["---"] * len(columns)):
        print(f"| {' | '.join(line)} |")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()

def format_price(cents, symbol="$"):
    return f"{symbol}{cents // 100}.{cents % 100:02}"

"""The model door: three providers' formats, and what can stand behind them."""

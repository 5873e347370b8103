"""The model proxy: three providers' formats, and what can stand behind them."""

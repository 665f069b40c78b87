"""What every layer shares: the IR, contracts, values and the decorators."""

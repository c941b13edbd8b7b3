"""Controls: tests that must fail, which run beside the required tests to show that a pass is not forged."""

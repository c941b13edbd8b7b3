"""Gate 2: a blind, timed review of each agent's diffs. The entry point is `gate.run_gate_2`."""

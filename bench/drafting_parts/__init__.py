"""The parts of drafting.py, drafting_cases.py and drafting_simulation.py."""

"""Stability of networks of any size: theorems, verdicts, Lyapunov functions, settling times and modes."""

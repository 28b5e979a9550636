//! Burn-in tests that verify every answer.

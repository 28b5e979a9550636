//! Known-answer probes of compilers and the driver's JIT.

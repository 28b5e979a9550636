// nvrtc: -arch=compute_50
// Every known-answer kernel. Their answers come from kernels/src/toolchain/probes/.

#include "probe.cuh"

#include "carry.cuh"
#include "cooperation.cuh"
#include "floating.cuh"
#include "integer.cuh"
#include "mersenne.cuh"

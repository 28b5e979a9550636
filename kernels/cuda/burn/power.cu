// nvrtc: -arch=compute_50
#include "power.cuh"

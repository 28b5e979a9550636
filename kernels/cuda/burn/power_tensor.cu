// nvrtc: -arch=compute_70
#include "power.cuh"

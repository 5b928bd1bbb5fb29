// SPDX-License-Identifier: MIT OR GPL-2.0-only
// All that a timeline loads. It is an object of its own so that plain sampling loads fast.
#include "sampler.c"
#include "scheduler.h"

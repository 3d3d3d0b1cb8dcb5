#include "link/port/numa.h"

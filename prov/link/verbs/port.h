#include "link/port/port.h"

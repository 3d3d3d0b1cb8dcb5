#include "link/rc/setup/probe.h"

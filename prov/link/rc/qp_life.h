#include "link/rc/setup/qp_life.h"

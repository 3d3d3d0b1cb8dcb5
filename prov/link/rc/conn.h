#include "link/rc/setup/conn.h"

/* The two sources that expand the list of links. The plugin's other objects are the provider's own. */
#include "list.h"
#include "base/settings.c" /* NOLINT(bugprone-suspicious-include) */
#include "link/links.c"	   /* NOLINT(bugprone-suspicious-include) */

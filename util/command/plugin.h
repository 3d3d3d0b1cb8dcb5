/* Finding weft's plugin, and asking it about the host. */
#pragma once

#include "command.h"
#include "value.h"

#define PLUGIN_FILE "libweft-fi.so"

/*
 * The folder that FI_PROVIDER_PATH names for it, else the second: the one that belongs with this
 * program. NULL if there is none. The text lasts until the next call.
 */
const char *plugin_folder(void);
const char *plugin_own_folder(void);
/* In a worker, before any call of libfabric: has that load the plugin, and offer nothing else. */
void plugin_select(void);

/*
 * The provider's survey, with the members "plugin" and "libfabric" added. NULL if there is none, with
 * the reason to free().
 */
json_t *plugin_survey(double timeout, char **error);
/*
 * What a program gets that does nothing to find weft: "plugin" if that is loaded, and whether
 * fi_getinfo then "offers" it. NULL as above.
 */
json_t *plugin_as_others_see_it(double timeout, char **error);

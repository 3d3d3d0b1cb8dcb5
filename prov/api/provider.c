/* The plugin's entry point. It runs in every libfabric process, so it opens no device. */
#include <weft/base/log.h>
#include <weft/base/service.h>
#include <weft/base/settings.h>
#include <weft/link/pin.h>
#include <weft/proto/worker.h>
#include "api/ext/stats_report.h"
#include "api/fabric.h"
#include "api/info/selection.h"

#define WEFT_VERSION FI_VERSION(0, 1)

struct fi_provider *fi_prov_ini(void);

static void cleanup(void)
{
	weft_workers_at_exit();
	weft_service_shutdown();
	weft_stats_report_at_exit();
}

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void)
{
	weft_provider.version = WEFT_VERSION;
	/* The core skips a provider that is older than the version a consumer asks for. */
	weft_provider.fi_version = (uint32_t)weft_min(fi_version(), WEFT_API_VERSION);
	weft_provider.getinfo = weft_select;
	weft_provider.fabric = weft_fabric_open;
	weft_provider.cleanup = cleanup;
	weft_settings_define();
	/* It affects every user of verbs in the process, so only a job that asks for weft gets it. */
	if (weft_selection_init())
		weft_nic_guard_forks();
	return &weft_provider;
}

/* The plugin's entry point, and the capabilities that it answers with. */
#include <dlfcn.h>
#include <rdma/providers/fi_prov.h>
#include "api/info/check.h"
#include "api/info/getinfo.h"
#include "unit.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct fi_provider *fi_prov_ini(void);

static uint32_t pretended;

/* Stands in for libfabric's. */
uint32_t fi_version(void)
{
	uint32_t (*real)(void) = dlsym(RTLD_NEXT, "fi_version");

	return pretended ?: real();
}

Test(provider, claims_the_librarys_version_but_none_that_it_does_not_know)
{
	const uint32_t cases[][2] = { { FI_VERSION(1, 17), FI_VERSION(1, 17) },
				      { FI_VERSION(2, 6), FI_VERSION(2, 6) },
				      { FI_VERSION(2, 7), FI_VERSION(2, 6) },
				      { FI_VERSION(3, 0), FI_VERSION(2, 6) } };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		pretended = cases[i][0];
		cr_assert_eq(fi_prov_ini()->fi_version, cases[i][1], "case %zu", i);
	}
}

static struct fi_info *answer_to(struct fi_info hints)
{
	struct fi_info *info;

	setenv("FI_WEFT_IFACE", "lo", 1);
	setenv("FI_WEFT_LINKS", "self,tcp", 1);
	cr_assert_eq(weft_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, &hints, &info), 0);
	return info;
}

Test(provider, gives_a_class_that_one_context_asks_for_only_that_sides_rights,
     .init = start_without_settings)
{
	/* The hints' caps, their two contexts', and the rights that follow. */
	const uint64_t cases[][4] = {
		{ FI_MSG, FI_RMA, 0, FI_READ | FI_WRITE },
		{ FI_MSG, FI_ATOMIC | FI_WRITE, FI_MSG, FI_WRITE },
		{ 0, FI_RMA, 0, FI_READ | FI_WRITE },
		{ FI_MSG, 0, FI_RMA, REMOTE },
		{ FI_MSG, FI_RMA, FI_RMA | FI_REMOTE_READ, FI_READ | FI_WRITE | FI_REMOTE_READ },
		{ FI_RMA | FI_READ, FI_RMA, FI_RMA, FI_READ },
		{ FI_RMA, FI_RMA, 0, FI_READ | FI_WRITE | REMOTE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct fi_info *info = answer_to(
			(struct fi_info){ .caps = cases[i][0],
					  .tx_attr = &(struct fi_tx_attr){ .caps = cases[i][1] },
					  .rx_attr = &(struct fi_rx_attr){ .caps = cases[i][2] } });

		cr_assert_eq(info->caps & WEFT_RMA_MODIFIERS, cases[i][3], "case %zu", i);
		cr_assert_eq(info->rx_attr->caps & REMOTE, cases[i][3] & REMOTE, "case %zu", i);
		fi_freeinfo(info);
	}
}

Test(provider, offers_manual_progress_by_the_setting_unless_auto_is_asked_for,
     .init = start_without_settings)
{
	setenv("FI_WEFT_PROGRESS", "Manual", 1);
	for (enum fi_progress asked = FI_PROGRESS_UNSPEC; asked <= FI_PROGRESS_MANUAL; asked++) {
		struct fi_info *info = answer_to((struct fi_info){
			.domain_attr = &(struct fi_domain_attr){ .data_progress = asked } });

		cr_assert_eq(info->domain_attr->data_progress, asked ?: FI_PROGRESS_MANUAL);
		fi_freeinfo(info);
	}
}
